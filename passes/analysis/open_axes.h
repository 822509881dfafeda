// Which axes can have another size in use than in the samples, and which operators add up along them.
#pragma once

#include <optional>
#include <set>

#include "graph/graph.h"

namespace mpconvert {

class OpenAxes {
 public:
  explicit OpenAxes(const Model& model);

  // Whether one call may hold several samples.
  bool has_batch() const { return has_batch_; }
  // A negative axis counts from the end.
  bool is_open(const Value& value, int64_t axis) const;
  bool any_open(const Value& value) const;
  // Whether a sum, a mean, a Softmax or a linear layer gathers an open number of terms into each result.
  bool gathers_open(const Node& node) const;
  // Whether a Size, or a Gather or Slice of a Shape, gives an open size. Absent for other nodes.
  std::optional<bool> reads_open_size(const Node& node) const;

 private:
  bool is_inputs_axis(const Value& value, int64_t axis) const;
  bool contracts_open(const Node& node) const;
  bool einsum_contracts_open(const Node& node) const;

  int64_t opset_;
  std::set<std::string> symbols_;  // of the inputs' open axes
  bool has_batch_ = false, has_open_ = false;
  bool has_open_inner_ = false;  // more is open than the inputs' first axes
};

// The axis that a MatMul or Gemm sums over, in its input 0 or 1.
int64_t summed_axis(const Node& node, size_t input);
// The axes that a Reduce operator or a CumSum runs along. Empty if all, or if they are computed.
Shape reduced_axes(const Node& node);

}  // namespace mpconvert
