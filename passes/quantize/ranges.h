#pragma once

#include "passes/plan.h"

namespace mpconvert {

// Gives a range to the operands of linear layers and to the activations computed from their results. Shapes, indices
// and masks get none, and so are never quantized.
void plan_ranges(const Model& prepared, const PlanContext& context, Plan& plan);

}  // namespace mpconvert
