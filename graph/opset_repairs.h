// ONNX's version converter carries some operators over as they stand although their meaning changed.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Restores what such nodes computed at `old_opset`. An UnsupportedError if the new opset can't express it.
void repair_converted_nodes(Model& model, int64_t old_opset);

}  // namespace mpconvert
