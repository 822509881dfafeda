// QuantizeLinear and DequantizeLinear on whole tensors, for other kernels to build on.
#pragma once

#include "kernels/quantized/affine.h"

namespace mpconvert {

// How scales are spread over a tensor: one for all, one for each position on an axis, or one for each block along it.
struct Granularity {
  int64_t axis = 0, block_size = 0;
};

// `zero_point` may be null.
Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor* zero_point, Granularity granularity,
                const Quantizer& quantizer);
// To fp32.
Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor* zero_point, Granularity granularity);

struct DynamicCodes {
  Tensor codes, scale, zero_point;
};
// As DynamicQuantizeLinear.
DynamicCodes quantize_dynamically(const Tensor& x);

// The greatest magnitude in each block of an fp32 tensor, shaped as the blocks' scales are.
Tensor block_maxima(const Tensor& x, Granularity granularity);

}  // namespace mpconvert
