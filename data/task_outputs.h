// Finds the outputs of detectors and rerankers.
#pragma once

#include "data/signature.h"

namespace mpconvert {

// Marks the boxes and the ranking scores that the graph or config.json shows.
void find_task_outputs(const Model& model, Signature& signature);

}  // namespace mpconvert
