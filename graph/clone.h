#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Copies the nodes and constants of a subgraph with no inputs to just before the node that holds it, under the same
// names. Returns the copies of its outputs.
std::vector<Value*> copy_out_of(const Graph& subgraph);

}  // namespace mpconvert
