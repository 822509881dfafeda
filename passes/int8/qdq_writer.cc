#include "passes/int8/qdq_writer.h"

#include <algorithm>

#include "core/cast.h"
#include "core/hash.h"
#include "core/text.h"
#include "graph/edit.h"

namespace mpconvert {
namespace {

// Under an id that follows from its contents, so that caches know it again in the next rewrite.
Weight repeatable(const Tensor& tensor) {
  uint64_t id =
      mix(static_cast<uint64_t>(tensor.dtype()), {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
  for (const int64_t size : tensor.shape()) id = mix(id, static_cast<uint64_t>(size));
  return Weight::deferred(tensor.dtype(), tensor.shape(), [tensor] { return tensor; }, id);
}

Weight floats(const std::vector<float>& values, Shape shape, DType dtype) {
  return repeatable(cast(Tensor::from(std::move(shape), values), dtype));
}

Shape vector_shape(size_t size) { return size == 1 ? Shape{} : Shape{static_cast<int64_t>(size)}; }

ValueType retyped(ValueType type, DType dtype) {
  type.dtype = dtype;
  return type;
}

void stand_for(Value& value, const Value& original) {
  value.origin = original.origin_name();
  value.scale = original.scale;
}

Weight shifted_to_unsigned(const Weight& codes) {
  const auto shift = [codes] {
    const Tensor source = codes.load();
    Tensor result(DType::uint8, source.shape());
    std::transform(source.values<int8_t>().begin(), source.values<int8_t>().end(), result.mutable_data<uint8_t>(),
                   [](int8_t code) { return static_cast<uint8_t>(code + 128); });
    return result;
  };
  return Weight::deferred(DType::uint8, codes.shape(), shift, mix(codes.id(), "unsigned"));
}

Value* transpose_if(bool wanted, Node& node, Value* matrix, const std::string& stem) {
  if (!wanted) return matrix;
  const Shape shape = *matrix->type.static_shape();
  return node.graph().emit(&node, "Transpose", stem + "_t", {matrix},
                           ValueType::tensor(matrix->dtype(), {shape[1], shape[0]}));
}

}  // namespace

std::string short_stem(const std::string& name) {
  constexpr size_t kLongest = 20, kTail = 14;
  if (name.size() <= kLongest) return name;
  size_t start = name.size() - kTail;
  while (start < name.size() && (name[start] & 0xC0) == 0x80) ++start;  // not inside a UTF-8 sequence
  return cat(mix(0, name) % 100000, '~', name.substr(start));
}

Value* detach_result(Value& value, std::string_view suffix) {
  Node& producer = *value.producer();
  Graph& graph = producer.graph();
  Value* detached = graph.add_value(graph.unique_value_name(cat(short_stem(value.name), suffix)), value.type);
  const auto& outputs = producer.outputs();
  producer.set_output(std::find(outputs.begin(), outputs.end(), &value) - outputs.begin(), detached);
  return detached;
}

void produce(Value& result, Node* position, std::string op_type, std::string_view suffix,
             const std::vector<Value*>& inputs) {
  Graph& graph = result.graph();
  const std::string name = graph.unique_node_name(cat(short_stem(result.name), suffix));
  graph.add_node(position, std::move(op_type), name, inputs)->set_output(0, &result);
}

Value* QdqWriter::constant(Graph& graph, const std::string& stem, const Weight& weight) {
  Value*& slot = constants_[{&graph, weight.id()}];
  if (!slot) slot = graph.add_constant(stem, weight);
  return slot;
}

Value* QdqWriter::zero_points(Graph& graph, DType dtype, int value, const Shape& shape) {
  const Tensor points = cast(Tensor::from(shape, std::vector<int32_t>(element_count(shape), value)), dtype);
  const std::string stem = cat("zp_", dtype == DType::int8 ? 's' : 'u', value, shape.empty() ? "" : cat('x', shape[0]));
  return constant(graph, stem, repeatable(points));
}

QdqWriter::Quantized QdqWriter::quantize(Graph& graph, Node* position, Value& value, const Grid& grid,
                                         const std::string& stem) {
  if (!grid.is_static()) return quantize_at_run_time(graph, position, value, grid.dtype, stem);
  Value* scale = constant(graph, stem + "_s", floats({grid.scale}, {}, value.dtype()));
  Value* zero = zero_points(graph, grid.dtype, grid.zero_point, {});
  return {graph.emit(position, "QuantizeLinear", stem + "_q", {&value, scale, zero}, retyped(value.type, grid.dtype)),
          scale, zero};
}

QdqWriter::Quantized QdqWriter::quantize_at_run_time(Graph& graph, Node* position, Value& value, DType dtype,
                                                     const std::string& stem) {
  const ValueType scalar = ValueType::tensor(value.dtype(), {}), codes = retyped(value.type, dtype);
  if (dtype == DType::uint8 && value.dtype() == DType::fp32 && opset_ >= kDynamicQuantizeOpset) {
    const Quantized result{graph.emit(position, "DynamicQuantizeLinear", stem + "_q", {&value}, codes),
                           graph.add_value(graph.unique_value_name(stem + "_s"), scalar),
                           graph.add_value(graph.unique_value_name(stem + "_zp"), ValueType::tensor(dtype, {}))};
    result.codes->producer()->set_output(1, result.scale);
    result.codes->producer()->set_output(2, result.zero_point);
    return result;
  }
  const auto number = [&](float x) { return constant(graph, "range_constant", floats({x}, {}, value.dtype())); };
  const auto apply = [&](const char* op_type, const std::vector<Value*>& inputs) {
    return graph.emit(position, op_type, cat(stem, '_', lower_case(op_type)), inputs, scalar);
  };
  const auto reduce = [&](const char* op_type) {
    Value* extreme = apply(op_type, {&value});
    extreme->producer()->attributes["keepdims"] = int64_t{0};
    return extreme;
  };
  Value* below = apply("Max", {apply("Neg", {reduce("ReduceMin")}), number(0)});
  Value* above = apply("Max", {reduce("ReduceMax"), number(0)});
  // Each end is divided first, since their sum may not fit in fp16.
  Value* step = dtype == DType::int8
                    ? apply("Div", {apply("Max", {below, above}), number(127)})
                    : apply("Add", {apply("Div", {below, number(255)}), apply("Div", {above, number(255)})});
  Value* scale = apply("Max", {step, number(value.dtype() == DType::fp16 ? 0x1p-24F : 1e-30F)});
  Value* zero = zero_points(graph, dtype, 0, {});
  if (dtype == DType::uint8) {
    zero = graph.emit(position, "QuantizeLinear", stem + "_zp", {below, scale, zero}, ValueType::tensor(dtype, {}));
  }
  return {graph.emit(position, "QuantizeLinear", stem + "_q", {&value, scale, zero}, codes), scale, zero};
}

void QdqWriter::quantize_at_source(Value& value, const Grid& grid) {
  Node* position = value.producer()->next();
  Value* exact = detach_result(value, "_f");
  const Quantized pair = quantize(value.graph(), position, *exact, grid, short_stem(value.name));
  produce(value, position, "DequantizeLinear", "_dq", {pair.codes, pair.scale, pair.zero_point});
  dequantized_[{&value.graph(), &value}] = &value;
}

bool QdqWriter::quantize_for(Use use, const Grid& grid) {
  Graph& graph = use.node->graph();
  Value& value = *use.node->input(use.index);
  Value*& copy = dequantized_[{&graph, &value}];
  const bool is_new = !copy;
  if (is_new) {
    const std::string stem = short_stem(value.name);
    const Quantized pair = quantize(graph, use.node, value, grid, stem);
    copy =
        graph.emit(use.node, "DequantizeLinear", stem + "_dq", {pair.codes, pair.scale, pair.zero_point}, value.type);
    stand_for(*copy, value);
  }
  use.node->set_input(use.index, copy);
  return is_new;
}

void QdqWriter::dequantize_weight(Node& node, const WeightOperand& weight, const Weight& codes,
                                  const std::vector<float>& scales, bool as_unsigned) {
  Graph& graph = node.graph();
  const ValueType type = node.input(weight.input)->type;
  const std::string stem = short_stem(weight.constant->origin_name());
  const Shape shape = vector_shape(scales.size());
  Value* stored = constant(weight.constant->graph(), stem + "_q", as_unsigned ? shifted_to_unsigned(codes) : codes);
  const std::vector<Value*> inputs{transpose_if(weight.transposed, node, stored, stem),
                                   constant(weight.constant->graph(), stem + "_s", floats(scales, shape, type.dtype)),
                                   zero_points(graph, stored->dtype(), as_unsigned ? 128 : 0, shape)};
  Value* restored = graph.emit(&node, "DequantizeLinear", stem + "_dq", inputs, type);
  if (!shape.empty()) restored->producer()->attributes["axis"] = *weight.axis;
  node.set_input(weight.input, restored);
}

void QdqWriter::expand_weight(Node& node, const WeightOperand& weight, const Weight& codes,
                              const std::vector<float>& scales) {
  Graph& home = weight.constant->graph();
  const DType dtype = node.input(weight.input)->dtype();
  const ValueType type = ValueType::tensor(dtype, codes.shape());
  const std::string stem = short_stem(weight.constant->origin_name());
  // The axes of the channels keep their sizes, and the others become 1.
  Shape shape = scales.size() == 1 ? Shape{} : codes.shape();
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= codes.shape()[axis]) {
    if (stride < weight.layout.inner || stride >= weight.layout.inner * weight.layout.channels) shape[axis] = 1;
  }
  Value *stored = constant(home, stem + "_q", codes),
        *factors = constant(home, stem + "_s", floats(scales, shape, dtype));
  Value*& restored = expanded_[{stored, factors}];
  if (!restored) {
    // In the weight's own graph, so that all of its readers share one copy.
    Node* position = &node;
    while (&position->graph() != &home) position = position->graph().parent();
    if (weight.constant->sole_reader() != &node) position = home.first_node();
    Value* wide = home.emit(position, "Cast", stem + "_c", {stored}, type, {{"to", static_cast<int64_t>(dtype)}});
    restored = home.emit(position, "Mul", stem + "_dq", {wide, factors}, type);
  }
  node.set_input(weight.input, transpose_if(weight.transposed, node, restored, stem));
}

void QdqWriter::expand_rows(Node& gather, const WeightOperand& table, const Weight& codes,
                            const std::vector<float>& scales) {
  Graph &graph = gather.graph(), &home = table.constant->graph();
  Value& result = *gather.output();
  Node* position = gather.next();
  const std::string stem = short_stem(table.constant->origin_name());
  gather.set_input(0, constant(home, stem + "_q", codes));
  Value* rows = detach_result(result, "_q");
  rows->type.dtype = DType::int8;
  Value* wide =
      graph.emit(position, "Cast", stem + "_c", {rows}, result.type, {{"to", static_cast<int64_t>(result.dtype())}});
  const Shape shape = scales.size() == 1 ? Shape{} : Shape{static_cast<int64_t>(scales.size()), 1};
  Value* factors = constant(home, stem + "_s", floats(scales, shape, result.dtype()));
  if (!shape.empty()) {
    ValueType type = result.type;
    if (type.shape) type.shape->back() = {1};
    factors = graph.emit(position, "Gather", stem + "_rs", {factors, gather.input(1)}, type);
  }
  produce(result, position, "Mul", "_dq", {wide, factors});
}

void QdqWriter::dequantize_bias(Use bias, const std::vector<int32_t>& codes, const std::vector<float>& scales) {
  Graph& graph = bias.node->graph();
  const std::string stem = short_stem(bias.node->name) + "_b";
  const Tensor stored = Tensor::vector(codes);
  Value* restored = graph.emit(bias.node, "DequantizeLinear", stem,
                               {constant(graph, stem + "q", repeatable(stored)),
                                constant(graph, stem + "s", floats(scales, vector_shape(scales.size()), DType::fp32))},
                               ValueType::tensor(DType::fp32, stored.shape()));
  if (scales.size() > 1) restored->producer()->attributes["axis"] = int64_t{0};
  bias.node->set_input(bias.index, restored);
}

void QdqWriter::set_float_bias(Use bias, const std::vector<float>& values) {
  const Weight stored = floats(values, {static_cast<int64_t>(values.size())}, bias.node->output()->dtype());
  bias.node->set_input(bias.index, constant(bias.node->graph(), short_stem(bias.node->name) + "_b", stored));
}

}  // namespace mpconvert
