#include "runtime/integer_layers.h"

#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "kernels/arguments.h"
#include "kernels/onednn.h"
#include "kernels/operand.h"
#include "kernels/quantized/quantize_linear.h"

namespace mpconvert {
namespace {

constexpr int64_t kLeastIntegerWeights = 1 << 14;  // fewer don't repay finding the input's codes again
constexpr int64_t kDeepestIntegerSum = 1 << 15;    // so many terms of 255 × 128 fit in int32

// The inputs that follow the node's own.
enum CodeInput : uint8_t { kInputScale, kInputZeroPoint, kWeightCodes, kWeightScales, kCodeInputs };

const Node* byte_dequantizer(const Value* value, const Graph& graph) {
  const Node* node = value ? value->producer() : nullptr;
  if (!node || &node->graph() != &graph || !node->is("DequantizeLinear") || node->integer("block_size", 0) != 0)
    return nullptr;
  const DType codes = node->input(0)->dtype();
  const bool is_fp32 = value->dtype() == DType::fp32 && node->input(1)->dtype() == DType::fp32;
  return is_fp32 && is_integer(codes) && info(codes).bits == 8 ? node : nullptr;
}

bool has_symmetric_columns(const Node& dequantizer, const Slot& codes, bool transposed) {
  const Weight *scales = dequantizer.constant_input(1), *zero_points = dequantizer.constant_input(2);
  if (!codes.constant || codes.constant->dtype() != DType::int8 || !scales || (dequantizer.input(2) && !zero_points))
    return false;
  const Shape& shape = codes.constant->shape();
  const int64_t column_axis = transposed ? 0 : 1, axis = dequantizer.integer("axis", 1);
  return shape.size() == 2 && codes.constant->size() >= kLeastIntegerWeights &&
         shape[1 - column_axis] <= kDeepestIntegerSum &&
         (scales->size() == 1 ||
          (scales->shape() == Shape{shape[column_axis]} && (axis == column_axis || axis == column_axis - 2))) &&
         (!zero_points || std::ranges::count(to_floats(zero_points->load()), 0.F) == scales->size());
}

// Not defined() if these inputs are for the fp32 kernel, which also reports what is wrong with them.
Tensor multiply_codes(std::span<const Datum> own, std::span<const Datum> more, bool transposed, bool is_gemm) {
  const Shape shape = shape_of(more[kWeightCodes]);
  const int64_t depth = shape[transposed ? 1 : 0], columns = shape[transposed ? 0 : 1];
  const Tensor x = dense(own[0]), scale = dense(more[kInputScale]), zero_point = dense(more[kInputZeroPoint]);
  const Tensor bias = own.size() > 2 ? dense(own[2]) : Tensor();
  if (scale.size() != 1 || zero_point.size() != 1 || x.size() == 0 || x.rank() < 2 || (is_gemm && x.rank() != 2) ||
      x.dim(-1) != depth || (bias.defined() && bias.shape() != Shape{columns})) {
    return {};
  }
  const Tensor weight_scales = dense(more[kWeightScales]);
  Tensor scales(DType::fp32, {columns});
  for (int64_t column = 0; column < columns; ++column) {
    const float both = scale.data<float>()[0] * weight_scales.data<float>()[weight_scales.size() > 1 ? column : 0];
    if (!std::isnormal(both)) return {};
    scales.mutable_data<float>()[column] = both;
  }
  const auto zero = static_cast<float>(to_number(zero_point) - info(zero_point.dtype()).lowest);
  const Tensor unsigned_zero = Tensor::scalar(zero);
  const Tensor codes =
      quantize(x.reshaped({x.size() / depth, depth}), scale, &unsigned_zero, {}, {dtype_of<uint8_t>()});
  Shape result = x.shape();
  result.back() = columns;
  return onednn_integer_layer(codes, static_cast<int32_t>(zero), more[kWeightCodes], transposed, scales,
                              bias.defined() ? &bias : nullptr)
      .reshaped(result);
}

}  // namespace

void compute_on_codes(Step& step, FunctionRef<Slot*(const Value*)> slot_of) {
  const Node& node = *step.node;
  if (!(node.is("MatMul") || node.is("Gemm")) || step.context.reference || !has_exact_integer_kernels()) return;
  const Node *input = byte_dequantizer(node.input(0), node.graph()),
             *weights = byte_dequantizer(node.input(1), node.graph());
  const bool transposed = node.integer("transB", 0) != 0;
  if (!input || !input->input(2) || !weights || node.integer("transA", 0) != 0 || node.real("alpha", 1) != 1 ||
      node.real("beta", 1) != 1 || !has_symmetric_columns(*weights, *slot_of(weights->input(0)), transposed)) {
    return;
  }
  for (const Value* value : {input->input(1), input->input(2), weights->input(0), weights->input(1)})
    step.inputs.push_back(slot_of(value));
  step.kernel = [in_float = std::move(step.kernel), transposed, is_gemm = node.is("Gemm")](Call& call) {
    Call plain = call;
    plain.inputs = call.inputs.first(call.inputs.size() - kCodeInputs);
    Tensor result = multiply_codes(plain.inputs, call.inputs.last(kCodeInputs), transposed, is_gemm);
    result.defined() ? call.set(0, std::move(result)) : in_float(plain);
  };
}

}  // namespace mpconvert
