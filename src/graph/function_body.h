// Operators that ONNX defines in terms of other operators.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace mpconvert {

// A model that computes what `node` does, with types inferred. Its inputs are named after the values that the node and
// its subgraphs read, and its outputs are the node's, less the omitted ones. Absent if ONNX has no body for the node.
std::optional<Model> function_body(const Node& node, int64_t opset);

}  // namespace mpconvert
