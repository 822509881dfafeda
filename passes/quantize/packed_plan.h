// The first plan for integer weights that ONNX Runtime's own operators read.
#pragma once

#include "core/function_ref.h"
#include "passes/plan.h"

namespace mpconvert {

// What a language model's bits are chosen for. With neither, every matrix has the type that was asked for.
struct BitGoal {
  std::optional<uint64_t> most_bytes;  // of the file
  std::optional<double> most_kl;
};

struct PackedPlan {
  PrecisionPlan plan;
  bool fills_size = false;  // its widths take what most_bytes allows, so no search can add to it
};

// Whether the settings ask for integer weights and float activations, in a type that those operators compute in.
bool can_pack(const PassSettings& settings);

// As make_plan(), with each matrix and table packed that can be. `size` gives the bytes that a plan is written in.
PackedPlan make_packed_plan(const Model& prepared, const PlanContext& context, const BitGoal& goal,
                            FunctionRef<uint64_t(const PrecisionPlan&)> size);

}  // namespace mpconvert
