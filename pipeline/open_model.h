#pragma once

#include "data/data_settings.h"
#include "graph/graph.h"

namespace mpconvert {

// Loads a model and readies it for the interpreter: nodes checked, functions inlined, names unique, initializers
// frozen, types and signature inferred. What it computes is unchanged.
Model open_model(const std::string& path, const InputSettings& settings = {});

}  // namespace mpconvert
