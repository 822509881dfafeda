// Decides where the Q/DQ pairs go, given the quantized products.
#pragma once

#include <map>

#include "passes/int8/grid.h"
#include "passes/int8/product.h"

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
  // The cheap operators that compute on integers.
  std::vector<Node*> followers;
};

// `products` are those to quantize. Each of their activations must have a planned grid.
Placement place_pairs(const Model& model, const std::vector<Product>& products, const PrecisionPlan& plan,
                      const PassSettings& settings);

// Whether it is a cheap operator that can compute on integers.
bool can_follow(const Node& node);

// The name of ONNX Runtime's integer kernel for a cheap operator; empty if it has none.
std::string_view follower_kernel(const Node& node);

}  // namespace mpconvert
