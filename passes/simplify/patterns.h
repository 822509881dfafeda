// Normalizations, GELU and row scaling that are written out as small operators.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Nothing outside a pattern reads a value of its nodes, other than `output`.
struct Pattern {
  enum class Kind : uint8_t { layer_norm, rms_norm, gelu, gelu_tanh };
  Kind kind = Kind::layer_norm;
  std::vector<Node*> nodes;  // of one graph, in running order; the last produces `output`
  Value *input = nullptr, *output = nullptr;

  // For normalizations. These are constants; the gain and the bias may be null.
  Value *epsilon = nullptr, *gain = nullptr, *bias = nullptr;
  // The normalized axes in rising order, counted from the end (-1 is the last) if the input's rank is known.
  std::vector<int64_t> axes;

  bool is_normalization() const { return kind == Kind::layer_norm || kind == Kind::rms_norm; }
};

// Those of `graph` and of all graphs nested in it. No two share a node.
// With `any_gain`, a GELU may have any constant for its ½, as equalization leaves it.
std::vector<Pattern> find_patterns(const Graph& graph, bool any_gain = false);

struct RowScaling {
  bool is_signed;  // the peak is the largest magnitude, not the largest value
};

// For a Div of a value by no less than the peak of each of its rows.
std::optional<RowScaling> find_row_scaling(const Node& node);

}  // namespace mpconvert
