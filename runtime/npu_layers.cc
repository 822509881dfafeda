#include "runtime/npu_layers.h"

#include <algorithm>
#include <cmath>

#include "core/axis_view.h"
#include "core/cast.h"
#include "graph/edit.h"
#include "kernels/operand.h"

namespace mpconvert {
namespace {

// The sums lose their low byte, and so, apart from them, does the bias: on average half of that unit.
constexpr float kSumUnit = 256, kBiasLoss = 0.5F;
constexpr float kLargestNarrowedCode = 127;

const Node* dequantizer_from(const Value* value, DType codes) {
  const Node* node = value ? value->producer() : nullptr;
  const bool fits = node && node->is("DequantizeLinear") && node->input(0)->dtype() == codes && node->constant_input(1);
  return fits ? node : nullptr;
}

// `units` has one element, or one for each channel along `axis`.
Tensor truncated(const Tensor& sums, int64_t axis, const std::vector<float>& units) {
  Tensor result(DType::fp32, sums.shape());
  const AxisView view(sums.shape(), axis);
  const float* in = sums.data<float>();
  float* out = result.mutable_data<float>();
  for (int64_t row = 0; row < view.outer * view.length; ++row) {
    const float unit = units[row % view.length % std::ssize(units)];
    for (int64_t at = 0; at < view.inner; ++at) *out++ = (std::floor(*in++ / unit) - kBiasLoss) * unit;
  }
  return result;
}

Tensor narrowed(const Tensor& operand, float step) {
  Tensor result(DType::fp32, operand.shape());
  std::ranges::transform(operand.values<float>(), result.mutable_data<float>(),
                         [step](float value) { return std::rint(value / step) * step; });
  return result;
}

}  // namespace

void round_as_npu(Step& step) {
  const Node& node = *step.node;
  const Node* input =
      has_trait(node, kConvolution | kMatMulOrGemm) ? dequantizer_from(node.input(0), DType::uint16) : nullptr;
  const std::optional<double> input_scale = input ? scalar_constant(input->input(1)) : std::nullopt;
  if (!input_scale || node.output()->dtype() != DType::fp32) return;
  if (const Node* weights = dequantizer_from(node.input(1), DType::int8)) {
    std::vector<float> units = to_floats(weights->constant_input(1)->load());
    for (float& unit : units) unit *= static_cast<float>(*input_scale) * kSumUnit;
    if (units.empty() || !std::ranges::all_of(units, [](float unit) { return std::isnormal(unit); })) return;
    step.is_emulated = true;
    step.kernel = [exact = std::move(step.kernel), units, axis = has_trait(node, kConvolution) ? 1 : -1](Call& call) {
      exact(call);
      call.outputs[0] = {truncated(dense(call.outputs[0]), axis, units)};
    };
  } else if (const Node* second = dequantizer_from(node.input(1), DType::uint16)) {
    // It becomes 8 bits, symmetric about 0.
    const double zero = scalar_constant(second->input(2)).value_or(0);
    const double peak =
        std::max(zero, info(DType::uint16).highest - zero) * scalar_constant(second->input(1)).value_or(0);
    if (peak <= 0) return;
    step.is_emulated = true;
    step.kernel = [exact = std::move(step.kernel), unit = static_cast<float>(peak) / kLargestNarrowedCode](Call& call) {
      call.inputs[1] = {narrowed(dense(call.inputs[1]), unit)};
      exact(call);
    };
  }
}

}  // namespace mpconvert
