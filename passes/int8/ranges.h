#pragma once

#include "passes/plan.h"

namespace mpconvert {

// Gives a range to the operands of products and to the activations computed from their results. Shapes, indices and
// masks get none, and so are never quantized.
void plan_ranges(const Model& prepared, const PlanContext& context, PrecisionPlan& plan);

// The bounds of a Relu, or of a Clip if they are constant.
std::optional<Range> clamp_bounds(const Node& node);

}  // namespace mpconvert
