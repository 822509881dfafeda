// Rewrites that change only how fast the target runs a model.
#pragma once

#include "passes/apply_plan.h"
#include "targets/profile.h"

namespace mpconvert {

// Writes the plan's kernel_forms into the converted graph.
void apply_kernel_forms(Rewritten& rewritten, const Model& prepared, const Plan& plan, const TargetProfile& target);

// Replaces each written-out tanh approximation of GELU by the target's own operator, and returns how many.
size_t fuse_fast_gelus(Model& model, const TargetProfile& target);
// Where the computed sizes are provably the input's own. Returns the number of nodes that this frees.
size_t make_reshapes_constant(Model& model);

}  // namespace mpconvert
