#pragma once

#include "passes/plan.h"

namespace mpconvert {

struct Packing;

inline constexpr int64_t kFirstOpsetWithBf16 = 13;

// The opset that these settings need the model to have: its own if that will do, and never above highest_opset().
int64_t needed_opset(const Model& model, const PassSettings& settings);

// The target's rewrites of the fp32 graph. They spare the nodes that the user keeps in fp32. 16-bit activations ask for
// accuracy first, so with those the optional ones need --force.
void prepare_for_target(Model& prepared, const PassSettings& settings);

// An entry for each node that handles floats, which leaves the node as it is.
Plan unchanged_plan(const Model& prepared, std::string_view reason);

// The first plan: the user's word, then the rules, then what the statistics say. With `packing`, matrices and tables
// are packed where they can be.
Plan make_plan(const Model& prepared, const PlanContext& context, Packing* packing = nullptr);

}  // namespace mpconvert
