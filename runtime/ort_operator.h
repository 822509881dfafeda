// Nodes that the interpreter lacks, run one at a time in ONNX Runtime.
#pragma once

#include <map>

#include "kernels/kernel.h"

namespace mpconvert {

// The kernel takes the node's inputs, then its captured_values(). It computes 16-bit floats in fp32, and never reads
// constants, so give its step kLoadsWeights. An UnsupportedError if ONNX Runtime is absent or refuses the node; if the
// type of an input is not known yet, that may come from the kernel.
Kernel ort_operator(const Node& node, const std::map<std::string, int64_t>& opsets);

}  // namespace mpconvert
