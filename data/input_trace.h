// Follows an input through the nodes that only move, cast, shift or scale its values.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// A node that reads the input's values, as gain * x + offset.
struct Reading {
  const Node* node;
  size_t index;  // among the node's inputs
  double gain = 1, offset = 0;
  bool same_axes = true;  // nothing has rearranged the axes on the way
};

// Nearest first. The nodes that the values pass through are included.
std::vector<Reading> trace_input(const Value& input);

// The elements of a small constant, also behind nodes that only reshape or cast it. Empty if it is none.
std::vector<double> small_constant(const Value* value);

// The range of pixel values that a convolution seems to be trained on, as the input sees it.
std::pair<double, double> estimate_pixel_range(const Reading& convolution);

}  // namespace mpconvert
