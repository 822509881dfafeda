#include "passes/quantize/row_peaks.h"

#include "core/cast.h"
#include "core/text.h"
#include "graph/node_rewriter.h"
#include "graph/splice.h"

namespace mpconvert {
namespace {

Value* add_number(Graph& graph, const std::string& stem, float number, DType dtype) {
  return graph.add_constant(stem, cast(Tensor::scalar(number), dtype));
}

}  // namespace

Value* emit_extreme(Graph& graph, Node* position, const std::string& op_type, Value& value, int64_t axis,
                    bool keeps_axis, int64_t opset) {
  ValueType type = value.type;
  if (type.shape) {
    // ONNX Runtime ignores a negative axis of an empty tensor, and opset 10 has none.
    if (axis < 0) axis += std::ssize(*type.shape);
    type.shape->at(axis) = {1};
    if (!keeps_axis) type.shape->erase(type.shape->begin() + axis);
  }
  std::vector<Value*> inputs{&value};
  Attributes attributes;
  if (!keeps_axis) attributes["keepdims"] = int64_t{0};
  if (opset < kReduceAxesAsInputOpset) {
    attributes["axes"] = Shape{axis};
  } else {
    inputs.push_back(graph.add_constant("axis", Tensor::vector(Shape{axis})));
  }
  return graph.emit(position, op_type, cat(short_stem(value.name), op_type == "ReduceMax" ? "_max" : "_min"), inputs,
                    type, attributes);
}

Value* emit_peaks(Graph& graph, Node* position, Value& value, const RowPeaks& rows, int64_t opset) {
  const std::string stem = short_stem(value.name);
  Value* magnitudes = rows.is_signed ? graph.emit(position, "Abs", stem + "_abs", {&value}, value.type) : &value;
  Value* largest = emit_extreme(graph, position, "ReduceMax", *magnitudes, rows.axis, true, opset);
  return graph.emit(position, "Max", stem + "_peak",
                    {largest, add_number(graph, stem + "_floor", rows.floor, value.dtype())}, largest->type);
}

void restore_rows(Node& linear, const std::vector<Value*>& peaks) {
  Value &result = *linear.output(), *bias = linear.input(2);
  Graph& graph = result.graph();
  Node* position = linear.next();
  const std::string stem = short_stem(result.name);
  Value* whole = detach_result(result, "_rows");
  for (size_t index = 0; index + (bias ? 0 : 1) < peaks.size(); ++index)
    whole = graph.emit(position, "Mul", stem + "_unscale", {whole, peaks[index]}, result.type);
  if (!bias) {
    produce(result, position, "Mul", "_unscale", {whole, peaks.back()});
    return;
  }
  if (const float beta = linear.real("beta", 1); beta != 1)
    bias =
        graph.emit(position, "Mul", stem + "_beta", {bias, add_number(graph, "beta", beta, bias->dtype())}, bias->type);
  linear.set_inputs({linear.input(0), linear.input(1)});
  produce(result, position, "Add", "_bias", {whole, bias});
}

}  // namespace mpconvert
