// The straight-through estimator: codes have gradients as if they were not rounded, unless they saturate.
#include "gradients/rule.h"
#include "graph/schema.h"

namespace mpconvert {
namespace {

// A scale or zero point, such that it broadcasts against the first input.
Term spread_parameter(Vjp& v, size_t input) {
  if (!v.node.input(input)) return {};
  const Term parameter = as_float(v.input(input));
  if (element_count(v.shape(input)) == 1) return reshape(parameter, {});
  const size_t axis = v.axis(1);
  const int64_t block = v.node.integer("block_size", 0);
  if (block == 0) return reshape(parameter, along_axis(axis, v.rank()));
  Shape blocks = axis_range(0, v.shape()[axis]);
  for (int64_t& position : blocks) position /= block;
  return emit("Gather", {parameter, parameter.integers(blocks)}, {{"axis", static_cast<int64_t>(axis)}});
}

// Saturation matters, as it often stands in for a Relu.
void vjp_quantize(Vjp& v) {
  const Term scale = spread_parameter(v, 1);
  const DType dtype = v.node.output()->dtype();
  if (dtype == DType::undefined) return v.add(0, v.gradient() / scale);
  const Term code = v.input() / scale + spread_parameter(v, 2);
  const auto lowest = static_cast<float>(info(dtype).lowest), highest = static_cast<float>(info(dtype).highest);
  v.chain(heaviside(code - lowest) * heaviside(highest + 0.5F - code) / scale);
}

void vjp_dequantize(Vjp& v) {
  if (v.wants(0)) v.chain(spread_parameter(v, 1));
}

void vjp_dynamic_quantize(Vjp& v) {
  if (!v.node.output(1)) throw UnsupportedError("no scale");
  if (v.gradient()) v.add(0, finite_part(v.gradient() / v.output(1)));
}

constexpr Rule kQuantizationRules[] = {
    {"QuantizeLinear", vjp_quantize, kReadsInputs},
    {"QuantizeLinear", vjp_quantize, kReadsInputs, 0, kMicrosoftDomain},
    {"DequantizeLinear", vjp_dequantize, kReadsLaterInputs},
    {"DequantizeLinear", vjp_dequantize, kReadsLaterInputs, 0, kMicrosoftDomain},
    {"DynamicQuantizeLinear", vjp_dynamic_quantize, kReadsInputs | kReadsOutputs},
};

}  // namespace

RuleRows quantization_rules() { return kQuantizationRules; }

}  // namespace mpconvert
