// Which of a node's inputs and outputs change type with it, and where ONNX allows that.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

enum class Slot : uint8_t {
  fixed,    // keeps its type: integers, Resize's scales, LayerNormalization's statistics
  follows,  // takes the type that the node computes in
  any,      // an input of any float type will do: Cast, Shape
};

// These look at the values' present types, so ask before retyping a node's inputs.
Slot input_slot(const Node& node, size_t index, int64_t opset);
Slot output_slot(const Node& node, size_t index, int64_t opset);

// The float type that the node computes in now. Undefined if it handles no floats.
DType native_dtype(const Node& node);

// Whether the schema at that opset lets all that follows the node be `dtype`. False for unknown operators and types.
bool can_compute_in(const Node& node, DType dtype, int64_t opset);

// Sets the attribute that decides the output type of Cast, ConstantOfShape and their like.
void set_type_attribute(Node& node, DType dtype);

}  // namespace mpconvert
