#include "passes/int8/layer_codes.h"

#include <cmath>

#include "passes/int8/grid.h"

namespace mpconvert {

bool wants_integer_bias(const Product& product, float input_scale, DType scale_dtype, const PassSettings& settings) {
  // Only a MatMul that ONNX Runtime can turn into a Gemm takes its bias in. Any other would dequantize it on each call.
  const ValueType& input = product.node->input(0)->type;
  if (product.node->is("MatMul") && input.shape && input.shape->size() > 2 && !input.static_shape()) return false;
  // A product of two 16-bit scales would underflow.
  return target_profile(settings.target).fuses_groups && product.is_layer() && !product.node->is("ConvTranspose") &&
         input_scale > 0 && scale_dtype == DType::fp32 && product.node->real("alpha", 1) > 0;
}

CodeRules code_rules(const Product& product, float input_scale, DType scale_dtype, const PassSettings& settings,
                     int64_t opset) {
  const TargetProfile& target = target_profile(settings.target);
  const WeightOperand& weight = *product.weight;
  // ONNX Runtime's integer MatMul fails on a stack of matrices with a scale for each column.
  const bool stacked = !product.is_convolution() && weight.constant->constant->shape().size() > 2;
  CodeRules rules{.per_channel = settings.int8.per_channel && opset >= kPerChannelOpset && weight.axis &&
                                 !(stacked && target.fuses_groups),
                  .scale_dtype = scale_dtype};
  // Depthwise kernels widen before they multiply, and so do those for two unsigned operands.
  const bool no_integer_kernel = target.fuses_groups && product.node->is("ConvTranspose");
  if (!product.is_depthwise() && weight.input == 1 && !no_integer_kernel) rules.pairing = target.pairing;

  if (product.bias && wants_integer_bias(product, input_scale, scale_dtype, settings)) {
    // Well inside int32, to leave room for the sum and for a narrower input range.
    constexpr float kLargestBiasCode = 0x1p27F;
    rules.least_scales = bias_values(product);
    const float unit = input_scale * product.node->real("alpha", 1) * kLargestBiasCode;
    for (float& scale : rules.least_scales) scale = std::isfinite(scale) ? std::abs(scale) / unit : 0;
  }
  return rules;
}

}  // namespace mpconvert
