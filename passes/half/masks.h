// Mask constants, such as the lowest float added to attention scores.
//
// In 16 bits they would become infinities, and 0 × inf is NaN. A smaller magnitude masks just as well.
#pragma once

#include <unordered_set>

#include "graph/graph.h"

namespace mpconvert {

struct Masks {
  std::vector<Value*> sources;                // constants, and outputs of ConstantOfShape
  std::vector<Node*> nodes;                   // all that a mask passes through, up to its Softmax
  std::unordered_set<const Value*> carriers;  // the sources, and the values on the way
};

// The constants of magnitude 1e9 and more that reach a Softmax, an Exp or a maximum before any linear layer.
Masks find_masks(const Model& model);

// The magnitude that stands in. Three such masks can be added up without overflow.
float mask_magnitude(DType dtype);

// Limits the finite elements to ±limit.
Weight saturated(const Weight& weight, float limit);

// Returns a note for each constant that it changes.
std::vector<std::string> soften_masks(const Masks& masks, DType dtype);

}  // namespace mpconvert
