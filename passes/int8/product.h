// The operands of the nodes that int8 is for: convolutions, matrix products, embedding lookups and recurrent cells.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace mpconvert {

// A weight seen as [outer, channels, inner]. Each channel gets a scale, and its outer x inner elements are its columns.
struct WeightLayout {
  int64_t outer = 1, channels = 1, inner = 1;
  int64_t depth = 1;   // how many columns in a row one sum runs over
  int64_t taps = 1;    // kernel positions: column = input channel x taps + tap
  int64_t groups = 1;  // runs of channels that read the same inputs

  int64_t columns() const { return outer * inner; }
  int64_t offset(int64_t channel, int64_t column) const {
    return (column / inner * channels + channel) * inner + column % inner;
  }
};

// The layout with one scale for each index of the axes [first, last].
WeightLayout layout_along(const Shape& shape, int64_t first, int64_t last);

// A constant operand, which the node may read through a Cast or, if it is a matrix, a Transpose.
struct WeightOperand {
  Value* constant = nullptr;
  size_t input = 0;
  bool transposed = false;
  WeightLayout layout;          // of the constant as it is stored
  std::optional<int64_t> axis;  // of its channels, as the node sees it; absent if it can have only one scale
};

struct Product {
  Node* node = nullptr;
  std::optional<WeightOperand> weight;
  std::vector<size_t> activations;  // the inputs that are multiplied and computed at run time
  // Where a constant with one value for each output channel, or one for all, is added: the node's own input or the
  // Add after a MatMul.
  std::optional<Use> bias;

  bool is_convolution() const { return node->is_any({"Conv", "ConvTranspose"}); }
  // Each output channel reads one input channel of its own.
  bool is_depthwise() const;
  // Whether it is a run-time tensor times one constant matrix or filter bank, with a scale for each output channel.
  bool is_layer() const;
};

// For Conv, ConvTranspose, MatMul and Gemm on floats, unless both operands are constant.
std::optional<Product> find_product(Node& node);
// The table of a Gather that looks up rows of a float matrix.
std::optional<WeightOperand> find_embedding(const Node& node);
// The constants that the input and recurrence weights of an LSTM, GRU or RNN are, or are rearranged from, and what
// reads each.
std::vector<std::pair<Node*, WeightOperand>> find_recurrent_weights(Node& node);

// The float constant that `value` is, or is a Cast of; else null.
Value* float_constant(Value* value);
// The bias as it is added, one value for each channel; zeros if there is none.
std::vector<float> bias_values(const Product& product);

// Whether all elements of the node's outputs come from its first input, so that they can keep its scale.
bool moves_data(const Node& node);
// Whether a DequantizeLinear makes the value, directly or through operators that move data.
bool is_dequantized(const Value& value);

}  // namespace mpconvert
