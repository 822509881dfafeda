// Decides where the Q/DQ pairs go, given the quantized linear layers.
#pragma once

#include <map>

#include "graph/linear_layer.h"
#include "passes/quantize/grid.h"

namespace mpconvert {

struct Placement {
  struct Pair {
    Grid grid;
    // The value whose planned range it has, or null if it only passes on the integers of an earlier pair.
    const Value* source = nullptr;
  };
  // Values that are quantized where they are made, for all their readers. For lookup only: the order is not repeatable.
  std::map<const Value*, Pair> held;
  // Inputs that must come from a DequantizeLinear, in running order.
  std::vector<std::pair<Use, Grid>> reads;
  // Constants, other than a linear layer's weights, that must come from one too, with their format.
  std::vector<std::pair<Use, DType>> constants;
  // The cheap operators that compute on codes, with their format.
  std::vector<std::pair<Node*, DType>> followers;
};

// `linears` are those to quantize. Each of their activations must have a planned grid.
Placement place_pairs(const Model& model, const std::vector<LinearLayer>& linears, const Plan& plan,
                      const PassSettings& settings);

// For a target that wants them around every quantized node.
Placement place_everywhere(const Model& model, const Plan& plan);

// Whether it is a cheap operator that can compute on integers.
bool can_follow(const Node& node);

}  // namespace mpconvert
