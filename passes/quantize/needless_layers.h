// The linear layers that `smart` mode leaves in float, as quantizing would gain too little on them.
#pragma once

#include "graph/linear_layer.h"
#include "passes/plan.h"

namespace mpconvert {

class NeedlessLayers {
 public:
  NeedlessLayers(const Model& model, const PlanContext& context);
  // Empty if the linear layer is worth quantizing.
  std::string_view reason(const LinearLayer& linear, DType format) const;

 private:
  const PassSettings& settings_;
  bool negligible_attention_;
};

// Whether the node only moves data between recurrent cells and the graph's inputs and outputs, all of which are float.
bool only_moves_floats(const Node& node);

}  // namespace mpconvert
