// Recording a plan for a recipe, and replaying it.
#pragma once

#include "passes/plan.h"
#include "passes/recipe_plan.h"

namespace mpconvert {

// It leaves out the nodes that have no quantized config and simply compute in the type that was asked for.
PinnedPlan pin_plan(const Plan& first, const Plan& found, DType asked_compute);

// An InputError if it was pinned for another model, or has a node or config that this conversion lacks.
void replay_plan(const PinnedPlan& pinned, const std::string& model_sha256, Plan& plan);

}  // namespace mpconvert
