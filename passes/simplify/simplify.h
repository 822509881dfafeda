// --opt-level O1: rewrites that keep a model's function and make it easier to reduce.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// The model's functions must be inlined, its names unique, its initializers frozen and its types inferred, and they
// stay so. Nodes and values that survive keep their names. Adds a line to `notes` if anything changed.
void simplify(Model& model, std::vector<std::string>& notes);

}  // namespace mpconvert
