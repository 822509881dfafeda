// Gradients across a node that has no rule.
#pragma once

#include "gradients/trace.h"

namespace mpconvert {

// From a node's arguments and the gradients of some of its outputs, to the gradients of the targets among those
// arguments. All go by their names in the forward model, and a target that is left out has a gradient of 0.
using CutFunction = std::function<Feed(const Feed& arguments, const Feed& seeds, uint64_t sample)>;

// Exact, through the operators that ONNX defines the node by. Empty if there are none.
CutFunction by_function_body(const Node& node, int64_t opset, const std::vector<Value*>& targets,
                             const RunSettings& settings);

// Random signs, with the true gradient's expected square norm. `isolated` is the node as a model.
CutFunction by_probing(Model isolated, const std::vector<Value*>& targets, const RunSettings& settings);

}  // namespace mpconvert
