#include "passes/quantize/qdq_writer.h"

#include <cmath>

#include "core/cast.h"
#include "core/hash.h"
#include "core/text.h"
#include "graph/splice.h"
#include "passes/quantize/row_peaks.h"

namespace mpconvert {
namespace {

// Under an id that follows from its contents, so that caches know it again in the next rewrite.
Weight repeatable(const Tensor& tensor) {
  uint64_t id =
      mix(static_cast<uint64_t>(tensor.dtype()), {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
  for (const int64_t size : tensor.shape()) id = mix(id, static_cast<uint64_t>(size));
  return Weight::deferred(tensor.dtype(), tensor.shape(), [tensor] { return tensor; }, id);
}

ValueType retyped(ValueType type, DType dtype) {
  type.dtype = dtype;
  return type;
}

void stand_for(Value& value, const Value& original) {
  value.origin = original.origin_name();
  value.scale = original.scale;
}

}  // namespace

Value* QdqWriter::constant(Graph& graph, const std::string& stem, const Weight& weight) {
  Value*& slot = constants_[{&graph, weight.id()}];
  if (!slot) slot = graph.add_constant(stem, weight);
  return slot;
}

Value* QdqWriter::floats(Graph& graph, const std::string& stem, const std::vector<float>& values, Shape shape,
                         DType dtype) {
  return constant(graph, stem, repeatable(cast(Tensor::from(std::move(shape), values), dtype)));
}

Value* QdqWriter::zero_points(Graph& graph, DType dtype, int value, const Shape& shape) {
  const Tensor points = cast(Tensor::from(shape, std::vector(element_count(shape), static_cast<float>(value))), dtype);
  const std::string stem =
      cat("zp_", format_of(dtype).is_affine() ? 'u' : 's', value, shape.empty() ? "" : cat('x', shape[0]));
  return constant(graph, stem, repeatable(points));
}

QdqWriter::Quantized QdqWriter::quantize(Graph& graph, Node* position, Value& value, const Grid& grid,
                                         const std::string& stem) {
  if (!grid.is_static()) return quantize_at_run_time(graph, position, value, grid, stem);
  if (format_of(grid.dtype).block > 0) return quantize_blocks(graph, position, value, grid, stem);
  Value* scale = floats(graph, stem + "_s", {grid.scale}, {}, value.dtype());
  Value* zero = zero_points(graph, grid.dtype, grid.zero_point, {});
  return {{graph.emit(position, "QuantizeLinear", stem + "_q", {&value, scale, zero}, retyped(value.type, grid.dtype)),
           scale, zero}};
}

// ONNX has no operator that finds a scale for each block at run time, so this is TensorRT's.
QdqWriter::Quantized QdqWriter::quantize_blocks(Graph& graph, Node* position, Value& value, const Grid& grid,
                                                const std::string& stem) {
  const NumberFormat& format = format_of(grid.dtype);
  const Attributes blocks{{"axis", int64_t{-1}}, {"block_size", format.block}};
  Value* codes = graph.emit(position, "TRT_FP4DynamicQuantize", stem + "_q",
                            {&value, floats(graph, stem + "_g", {grid.scale}, {}, DType::fp32)},
                            retyped(value.type, grid.dtype), blocks);
  Node& quantizer = *codes->producer();
  model_.opsets[quantizer.domain = "trt"] = 1;
  quantizer.attributes["scale_type"] = static_cast<int64_t>(format.block_scale);
  ValueType per_block = value.type;
  if (per_block.shape) {
    Dim& last = per_block.shape->back();
    last = {last.size < 0 ? -1 : last.size / format.block};
  }
  quantizer.set_output(1,
                       graph.add_value(graph.unique_value_name(stem + "_qs"), retyped(per_block, format.block_scale)));
  Value* unit = floats(graph, stem + "_g", {grid.scale}, {}, value.dtype());
  return {{codes, graph.emit(position, "DequantizeLinear", stem + "_s", {quantizer.output(1), unit}, per_block)},
          blocks};
}

QdqWriter::Quantized QdqWriter::quantize_at_run_time(Graph& graph, Node* position, Value& value, const Grid& grid,
                                                     const std::string& stem) {
  const DType dtype = grid.dtype;
  const bool by_sample = grid.by_row && model_.opset() >= kPerChannelOpset;
  const ValueType scalar{ValueType::Kind::tensor, value.dtype(), std::vector<Dim>(by_sample ? 1 : 0)},
      codes = retyped(value.type, dtype);
  const NumberFormat& format = format_of(dtype);
  if (!by_sample && dtype == DType::uint8 && value.dtype() == DType::fp32 && model_.opset() >= kDynamicQuantizeOpset) {
    Node& node = *graph.emit(position, "DynamicQuantizeLinear", stem + "_q", {&value}, codes)->producer();
    node.set_output(1, graph.add_value(graph.unique_value_name(stem + "_s"), scalar));
    node.set_output(2, graph.add_value(graph.unique_value_name(stem + "_zp"), ValueType::tensor(dtype, {})));
    return {node.outputs()};
  }
  const auto number = [&](float x) { return floats(graph, "range_constant", {x}, {}, value.dtype()); };
  const auto apply = [&](const char* op_type, const std::vector<Value*>& inputs) {
    return graph.emit(position, op_type, cat(stem, '_', lower_case(op_type)), inputs, scalar);
  };
  Value* samples = by_sample ? graph.emit(position, "Flatten", stem + "_flat", {&value},
                                          {ValueType::Kind::tensor, value.dtype(), std::vector<Dim>(2)})
                             : nullptr;
  const auto reduce = [&](const char* op_type) {
    if (samples) return emit_extreme(graph, position, op_type, *samples, 1, false, model_.opset());
    Value* extreme = apply(op_type, {&value});
    extreme->producer()->attributes["keepdims"] = int64_t{0};
    return extreme;
  };
  Value* below = apply("Max", {apply("Neg", {reduce("ReduceMin")}), number(0)});
  Value* above = apply("Max", {reduce("ReduceMax"), number(0)});
  // Each end is divided first, since their sum may not fit in fp16.
  Value* step = !format.is_affine() ? apply("Div", {apply("Max", {below, above}), number(format.highest)})
                                    : apply("Add", {apply("Div", {below, number(format.highest)}),
                                                    apply("Div", {above, number(format.highest)})});
  Value* scale = apply("Max", {step, number(value.dtype() == DType::fp16 ? 0x1p-24F : 1e-30F)});
  Value* zero = zero_points(graph, dtype, 0, {});
  // A symmetric format's zero points are 0, but there must be as many as scales.
  if (format.is_affine() || by_sample) {
    Value* steps = format.is_affine() ? apply("Div", {below, scale}) : apply("Mul", {scale, number(0)});
    zero = graph.emit(position, "QuantizeLinear", stem + "_zp", {steps, number(1), zero}, retyped(scalar, dtype));
  }
  const Attributes axis = by_sample ? Attributes{{"axis", int64_t{0}}} : Attributes{};
  return {{graph.emit(position, "QuantizeLinear", stem + "_q", {&value, scale, zero}, codes, axis), scale, zero}, axis};
}

void QdqWriter::quantize_at_source(Value& value, const Grid& grid) {
  Node* position = value.producer()->next();
  Value* exact = detach_result(value, "_f");
  const Quantized pair = quantize(value.graph(), position, *exact, grid, short_stem(value.name));
  produce(value, position, "DequantizeLinear", "_dq", pair.inputs)->attributes = pair.attributes;
  dequantized_[{&value.graph(), &value, grid.dtype}] = &value;
}

bool QdqWriter::quantize_for(Use use, const Grid& grid) {
  Graph& graph = use.node->graph();
  Value& value = *use.node->input(use.index);
  Value*& copy = dequantized_[{&graph, &value, grid.dtype}];
  const bool is_new = !copy;
  if (is_new) {
    const std::string stem = short_stem(value.name);
    const Quantized pair = quantize(graph, use.node, value, grid, stem);
    copy = graph.emit(use.node, "DequantizeLinear", stem + "_dq", pair.inputs, value.type, pair.attributes);
    stand_for(*copy, value);
  }
  use.node->set_input(use.index, copy);
  return is_new;
}

float QdqWriter::quantize_constant(Use use, DType format) {
  Graph& graph = use.node->graph();
  const Value& value = *use.node->input(use.index);
  std::vector<float> codes = to_floats(value.constant->load());
  const Grid grid = constant_grid(*value.constant, format);
  const NumberFormat& row = format_of(format);
  for (float& code : codes) code = row.round(code / grid.scale + static_cast<float>(grid.zero_point));
  const std::string stem = short_stem(value.name);
  use.node->set_input(use.index, graph.emit(use.node, "DequantizeLinear", stem + "_dq",
                                            {floats(graph, stem + "_q", codes, value.constant->shape(), format),
                                             floats(graph, stem + "_s", {grid.scale}, {}, value.dtype()),
                                             zero_points(graph, format, grid.zero_point, {})},
                                            value.type));
  return grid.scale;
}

bool QdqWriter::set_integer_bias(Use bias, const std::vector<float>& values, const std::vector<float>& scales) {
  constexpr double kLargestCode = 0x1p30;  // leaves room for the sum of products
  std::vector<int32_t> codes;
  for (const float value : values) {
    const double code = std::nearbyint(static_cast<double>(value) / scales[codes.size() % scales.size()]);
    if (!(std::abs(code) <= kLargestCode)) return false;
    codes.push_back(static_cast<int32_t>(code));
  }
  Graph& graph = bias.node->graph();
  const std::string stem = short_stem(bias.node->name) + "_b";
  const Tensor stored = Tensor::vector(codes);
  Value* restored = graph.emit(bias.node, "DequantizeLinear", stem,
                               {constant(graph, stem + "q", repeatable(stored)),
                                floats(graph, stem + "s", scales, vector_shape(scales.size()), DType::fp32)},
                               ValueType::tensor(DType::fp32, stored.shape()));
  if (scales.size() > 1) restored->producer()->attributes["axis"] = int64_t{0};
  bias.node->set_input(bias.index, restored);
  return true;
}

void QdqWriter::set_float_bias(Use bias, const std::vector<float>& values) {
  bias.node->set_input(bias.index, floats(bias.node->graph(), short_stem(bias.node->name) + "_b", values,
                                          {std::ssize(values)}, bias.node->output()->dtype()));
}

}  // namespace mpconvert
