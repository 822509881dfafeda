// Recording what a search changed, and replaying it.
#pragma once

#include "passes/plan.h"
#include "passes/recipe_plan.h"

namespace mpconvert {

PinnedPlan pin_plan(const PrecisionPlan& first, const PrecisionPlan& found, const std::string& model_sha256);

// An InputError if it was pinned for another model, or names a node that this one lacks.
void replay_plan(const PinnedPlan& pinned, const std::string& model_sha256, PrecisionPlan& plan);

}  // namespace mpconvert
