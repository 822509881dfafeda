#include "graph/splice.h"

#include <algorithm>

#include "core/cast.h"
#include "core/random.h"
#include "core/text.h"

namespace mpconvert {
namespace {

bool can_take_barrier(const Value* value) {
  return value && !value->constant && value->type.kind == ValueType::Kind::tensor && is_compute_float(value->dtype());
}

}  // namespace

std::string short_stem(const std::string& name) {
  constexpr size_t kLongest = 20, kTail = 14;
  if (name.size() <= kLongest) return name;
  size_t start = name.size() - kTail;
  while (start < name.size() && (name[start] & 0xC0) == 0x80) ++start;  // not inside a UTF-8 sequence
  return cat(seed_of(0, name) % 100000, '~', name.substr(start));
}

Value* detach_result(Value& value, std::string_view suffix) {
  Node& producer = *value.producer();
  Graph& graph = producer.graph();
  Value* detached = graph.add_value(graph.unique_value_name(cat(short_stem(value.name), suffix)), value.type);
  const auto& outputs = producer.outputs();
  producer.set_output(std::find(outputs.begin(), outputs.end(), &value) - outputs.begin(), detached);
  return detached;
}

Node* produce(Value& result, Node* position, std::string op_type, std::string_view suffix,
              const std::vector<Value*>& inputs) {
  Graph& graph = result.graph();
  const std::string name = graph.unique_node_name(cat(short_stem(result.name), suffix));
  Node* node = graph.add_node(position, std::move(op_type), name, inputs);
  node->set_output(0, &result);
  return node;
}

Value* emit_cast(Graph& graph, Node* position, Value* value, DType dtype, const std::string& stem) {
  if (value->dtype() == dtype) return value;
  ValueType type = value->type;
  type.dtype = dtype;
  return graph.emit(position, "Cast", stem, {value}, type, {{"to", static_cast<int64_t>(dtype)}});
}

Value* emit_reshape(Graph& graph, Node* position, Value* value, const Shape& shape, const std::string& stem) {
  if (value->type.static_shape() == shape) return value;
  return graph.emit(position, "Reshape", stem, {value, graph.add_constant(stem + "_shape", Tensor::vector(shape))},
                    ValueType::tensor(value->dtype(), shape));
}

void barrier_on_input(Use use) {
  Node& reader = *use.node;
  Value* input = reader.input(use.index);
  reader.set_input(use.index,
                   reader.graph().emit(&reader, "Sum", short_stem(reader.name) + "_in", {input}, input->type));
}

void barrier_on_result(Value& value) {
  Node* position = value.producer()->next();
  produce(value, position, "Sum", "_out", {detach_result(value, "_f")});
}

void max_barrier_on_result(Value& value) {
  const Tensor lowest = cast(Tensor::scalar(static_cast<float>(info(value.dtype()).lowest)), value.dtype());
  Node* position = value.producer()->next();
  produce(value, position, "Max", "_kept", {detach_result(value, "_f"), value.graph().add_constant("lowest", lowest)});
}

void add_fusion_barriers(Node& node) {
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    if (can_take_barrier(node.input(index))) barrier_on_input({&node, index});
  }
  for (Value* output : std::vector(node.outputs())) {
    if (can_take_barrier(output)) barrier_on_result(*output);
  }
}

}  // namespace mpconvert
