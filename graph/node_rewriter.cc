#include "graph/node_rewriter.h"

#include <algorithm>

#include "core/cast.h"
#include "core/text.h"

namespace mpconvert {

Value* NodeRewriter::emit(const std::string& op_type, const std::vector<Value*>& inputs, Attributes attributes) const {
  return node_.graph().emit(&node_, op_type, cat(node_.name, '/', op_type), inputs, {}, std::move(attributes));
}

Value* NodeRewriter::emit_main(const std::string& op_type, const std::vector<Value*>& inputs,
                               Attributes attributes) const {
  Value* result = emit(op_type, inputs, std::move(attributes));
  result->producer()->name = node_.name;
  result->producer()->extras = node_.extras;
  return result;
}

Value* NodeRewriter::constant(Weight weight) const {
  return node_.graph().add_constant(node_.name + "/constant", std::move(weight));
}

Value* NodeRewriter::numbers_like(const Value& like, const Tensor& numbers) const {
  return constant(cast(numbers, like.dtype() == DType::undefined ? DType::fp32 : like.dtype()));
}

Value* NodeRewriter::transpose(Value* x, const Shape& perm) const {
  return std::is_sorted(perm.begin(), perm.end()) ? x : emit("Transpose", {x}, {{"perm", perm}});
}

Value* NodeRewriter::slice(Value* x, const Shape& starts, const Shape& ends, const Shape& axes) const {
  if (opset_ >= 10) return emit("Slice", {x, integers(starts), integers(ends), integers(axes)});
  return emit("Slice", {x}, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
}

Value* NodeRewriter::with_axes(const std::string& op_type, Value* x, const Shape& axes, Attributes attributes) const {
  if (axes.empty()) return x;
  if (opset_ >= 13) return emit(op_type, {x, integers(axes)}, std::move(attributes));
  attributes["axes"] = axes;
  return emit(op_type, {x}, std::move(attributes));
}

void NodeRewriter::replace_with(const std::vector<Value*>& results) const {
  const std::vector<Value*> outputs = node_.outputs();
  for (size_t i = 0; i < std::min(outputs.size(), results.size()); ++i) {
    if (!outputs[i] || !results[i]) continue;
    const bool is_ours = results[i]->producer() && results[i]->type.kind == ValueType::Kind::unknown &&
                         std::count(node_.inputs().begin(), node_.inputs().end(), results[i]) == 0;
    Value* result = is_ours ? results[i] : emit("Identity", {results[i]});
    Node& producer = *result->producer();
    const auto& siblings = producer.outputs();
    producer.set_output(std::find(siblings.begin(), siblings.end(), result) - siblings.begin(), outputs[i]);
    result->replace_uses_with(outputs[i]);
  }
  node_.graph().erase(&node_);
}

}  // namespace mpconvert
