#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Loads a model and readies it for the interpreter: nodes checked, functions inlined, names unique, initializers
// frozen, types inferred. What it computes is unchanged.
Model open_model(const std::string& path);

}  // namespace mpconvert
