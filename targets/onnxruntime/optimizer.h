// ONNX Runtime's graph optimizer, which runs before every provider: what it fuses, and where it goes wrong.
#pragma once

#include <set>

#include "graph/graph.h"

namespace mpconvert {

// The DequantizeLinear that makes the value; else null.
inline const Node* dequantizer_of(const Value* value) {
  return value && value->producer() && value->producer()->is("DequantizeLinear") ? value->producer() : nullptr;
}

// Between two pairs, the optimizer would quantize a float layer with weights of its own, which have one scale and may
// saturate.
void keep_float_weights(Node& linear);

// Rewrites the patterns that the default optimization level miscompiles, refuses or turns back into float.
void avoid_optimizer_faults(Model& model, const std::set<std::string>& quantized);

// Puts Casts around each QuantizeLinear that reads `dtype`, and with `dequantizers` each DequantizeLinear that gives
// it, so that they run in fp32.
void quantize_in_fp32(Model& model, DType dtype, bool dequantizers);

// The CPU provider's integer kernel that the node becomes, or an empty string.
std::string expected_kernel(const Node& node);

}  // namespace mpconvert
