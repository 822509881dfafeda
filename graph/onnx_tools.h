// ONNX's own checker, inference and inliner. They see the graph without its large weights.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Fills in the types and shapes that can be inferred. Value and Node pointers stay valid.
void infer_types(Model& model);
// An InputError for a node that breaks its operator's schema. Operators that ONNX does not know pass.
void check_nodes(const Model& model);
// The message of ONNX's full check, or an empty string if the model passes.
std::string find_onnx_fault(const Model& model);

// These two rebuild the graph: names survive, pointers don't.
void inline_functions(Model& model);
// Returns how many nodes had to be rewritten. An UnsupportedError, with the model unchanged, if one has no later form.
size_t raise_opset(Model& model, int64_t opset);

}  // namespace mpconvert
