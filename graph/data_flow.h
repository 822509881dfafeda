// Where a value's elements come from and what they affect, through branches and loops too.
#pragma once

#include <unordered_set>

#include "graph/graph.h"
#include "graph/traits.h"

namespace mpconvert {

using ValueSet = std::unordered_set<const Value*>;

// The ways by which floats reach a value unchanged.
struct MovedFrom {
  explicit MovedFrom(const Value& value);

  ValueSet path;     // the value, and all on the way
  ValueSet sources;  // where the ways begin: inputs, constants, and what is computed
};

// The values and all that depend on their elements, up to the nodes that have one of the traits `stops`.
ValueSet downstream_of(const Graph& main_graph, const std::vector<const Value*>& values, Traits stops = 0);

}  // namespace mpconvert
