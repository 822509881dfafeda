// Once a model's shapes are fixed, a branch for other shapes can no longer run, and runtimes refuse to load it.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Replaces each If by its one branch that these shapes leave. Returns a warning for each whose condition is an input's
// to set. An InputError if an If stays that can't be loaded.
std::vector<std::string> remove_dead_branches(Model& model);

}  // namespace mpconvert
