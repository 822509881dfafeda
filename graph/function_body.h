// Operators that ONNX defines in terms of other operators.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace mpconvert {

// What a node computes, as a model with its types inferred. Its outputs are the node's, less the omitted ones.
struct FunctionBody {
  Model model;
  std::vector<Value*> arguments;  // for the model's inputs: what the node and its subgraphs read, each once
};

// Absent if ONNX has no body for the node, and it is no retired operator.
std::optional<FunctionBody> function_body(const Node& node, int64_t opset);

}  // namespace mpconvert
