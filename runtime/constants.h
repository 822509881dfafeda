// Nodes on constants alone, such as the DequantizeLinear of a weight, become weights that are computed on demand.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// The step's only output as a weight, whose id is the same for the same recipe in any graph. It borrows the step.
// Absent if the step must run each time. Sets the output's recipe_size.
std::optional<Weight> deferred_result(const Step& step, int64_t opset);

// Absent if an attribute is a graph or a type.
std::optional<uint64_t> mix_attributes(uint64_t id, const Node& node);

}  // namespace mpconvert
