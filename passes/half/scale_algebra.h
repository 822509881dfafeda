// How a power-of-two factor passes through each operator. The planner and the rewrite both go by this.
#pragma once

#include "passes/plan.h"

namespace mpconvert {

enum class ScaleLaw : uint8_t {
  none,         // needs its true inputs
  homogeneous,  // f(s·x) = s·f(x), with its other data inputs and bounds scaled alike
  product,      // the factors of its first two inputs multiply; a bias takes the result's
  quotient,     // they divide
  affine,       // BatchNormalization: its constants can take it from any factor to any other
  normalizing,  // ignores the factor, once epsilon is scaled by its square
};

ScaleLaw scale_law(const Node& node);
// For a homogeneous node: whether this input shares the factor. PRelu's slope does not.
bool shares_scale(const Node& node, size_t input);

// The exponents at which a 16-bit node reads each input and writes its outputs.
struct NodeExponents {
  std::vector<int> inputs;
  int output = 0;
};

// Constants take up the differences between the plan's exponents where they can; otherwise an input is rescaled.
NodeExponents node_exponents(const Node& node, const Plan& plan);

}  // namespace mpconvert
