// Writing what one node computes with other nodes.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// From here on, reductions take their axes as an input. ReduceSum does from 13.
inline constexpr int64_t kReduceAxesAsInputOpset = 18;

// Emits standard nodes before one node, named after it and in the forms of the given opset. Their results are untyped
// until infer_types().
class NodeRewriter {
 public:
  NodeRewriter(Node& node, int64_t opset) : node_(node), opset_(opset) {}

  Node& node() const { return node_; }
  int64_t opset() const { return opset_; }

  Value* emit(const std::string& op_type, const std::vector<Value*>& inputs, Attributes attributes = {}) const;
  // As emit(), for the node that does the main work: it takes over the name, which plans and options refer to.
  Value* emit_main(const std::string& op_type, const std::vector<Value*>& inputs, Attributes attributes = {}) const;

  Value* constant(Weight weight) const;
  Value* integers(const Shape& list) const { return constant(Tensor::vector(list)); }
  // As the element type of `like`, or fp32 if that is unknown.
  Value* numbers_like(const Value& like, const Tensor& numbers) const;
  Value* scalar_like(const Value& like, float number) const { return numbers_like(like, Tensor::scalar(number)); }

  // These return `x` itself if there is nothing to do.
  Value* transpose(Value* x, const Shape& perm) const;
  Value* unsqueeze(Value* x, const Shape& axes) const { return with_axes("Unsqueeze", x, axes, {}); }
  Value* sum_over(Value* x, const Shape& axes) const {
    return with_axes("ReduceSum", x, axes, {{"keepdims", int64_t{0}}});
  }
  Value* slice(Value* x, const Shape& starts, const Shape& ends, const Shape& axes) const;

  // Erases the node. Each of `results` becomes the output at its position; null stands for one that nothing reads.
  void replace_with(const std::vector<Value*>& results) const;

 private:
  Value* with_axes(const std::string& op_type, Value* x, const Shape& axes, Attributes attributes) const;

  Node& node_;
  int64_t opset_;
};

// Whether something reads the value, or it is an output. False for null.
inline bool is_needed(const Value* value) { return value && (!value->uses().empty() || value->is_output()); }

}  // namespace mpconvert
