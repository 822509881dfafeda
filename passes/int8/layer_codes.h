// The rules that a product's codes must keep to, from its target, its bias and its input's scale.
#pragma once

#include "passes/int8/weight_codes.h"
#include "passes/pass_settings.h"

namespace mpconvert {

// `input_scale` is 0 if it is not known in advance.
CodeRules code_rules(const Product& product, float input_scale, DType scale_dtype, const PassSettings& settings,
                     int64_t opset);

// Whether the target takes this product's bias as int32.
bool wants_integer_bias(const Product& product, float input_scale, DType scale_dtype, const PassSettings& settings);

}  // namespace mpconvert
