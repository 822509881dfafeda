#pragma once

#include "graph/graph.h"
#include "options/options.h"

namespace mpconvert {

// Refuses options that only the model shows to be wrong, such as an unknown output.
void check_against_model(const Options& options, const Model& model);

}  // namespace mpconvert
