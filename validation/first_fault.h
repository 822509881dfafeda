#pragma once

#include "graph/graph.h"
#include "validation/results.h"

namespace mpconvert {

// The layer of `validation.layers` at which the error that reaches the worst missing output starts. Layers that are
// poor but from which the network recovers, such as a mask that became -inf, are passed over. Null if there is none.
const LayerResult* find_first_fault(const Model& original, const Validation& validation);

}  // namespace mpconvert
