#pragma once

#include "passes/analysis/dependence.h"
#include "passes/plan.h"

namespace mpconvert {

// Gives a range to the operands of linear layers and to the activations computed from their results. Shapes, indices
// and masks get none, and so are never quantized. Nor does a value that varies get one from the samples: it has a bound
// from the graph, a range found at run time, or none.
void plan_ranges(const Model& prepared, const Dependences& dependences, const PlanContext& context, Plan& plan);

// What the value can't exceed on any input.
Range possible_range(const Value& value);

}  // namespace mpconvert
