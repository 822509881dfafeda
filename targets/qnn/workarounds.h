// Forms that avoid what Qualcomm's NPU, in its simulator, computes otherwise than ONNX defines it.
#pragma once

#include <set>

#include "graph/graph.h"

namespace mpconvert {

// A layer's sums are multiplied by input scale × weight scale / result scale. Below about 2⁻²³ that factor gives
// garbage; this leaves room for the ranges that the search changes.
inline constexpr float kLeastNpuMultiplier = 0x1p-20F;

void avoid_npu_faults(Model& model, const std::set<std::string>& quantized);

}  // namespace mpconvert
