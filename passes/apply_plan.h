#pragma once

#include "passes/plan.h"

namespace mpconvert {

// One Q/DQ pair on an activation, as written.
struct QuantizedValue {
  std::string name;
  DType dtype = DType::uint8;
  Range range;
  float scale = 0;  // 0 if found at run time
  int zero_point = 0;
};

// What became of a node, where that is more than its plan says.
struct NodeOutcome {
  DType activations =
      DType::undefined;  // also set for the cheap operators that stay quantized between two linear layers
  std::string fuses_as;  // the target's integer kernel that it is expected to become
  std::optional<double> saturation_loss_db;  // what guarding against saturation costs its weights
  std::string note;
};

struct Rewritten {
  Model model;
  std::map<std::string, NodeOutcome> outcomes;  // by node name
  std::vector<QuantizedValue> quantized_values;
  std::vector<std::string> notes;
};

// Rewrites a clone of the prepared graph, which shares its weights; nodes keep their names. Quick enough to call for
// each step of a search: new weights are deferred, under ids that repeat from call to call.
Rewritten apply_plan(const Model& prepared, const Plan& plan, const PassSettings& settings);

}  // namespace mpconvert
