// Where ONNX Runtime's kernels for Arm trade accuracy for speed, other than in their sums.
#pragma once

#include "core/tensor.h"

namespace mpconvert {

// As KleidiAI prepares activations for 4-bit weights: the range of each row, with 0 in it, is spread over 256 codes.
Tensor rounded_by_rows(const Tensor& x);
// As it takes their fp32 scales: cut off to bf16, not rounded.
Tensor truncated_to_bf16(const Tensor& scales);

// The fp16 kernels of Erf, which is off by up to 0.005, and of the Gelu that is built on it. Both take and give fp32.
Tensor erf_in_fp16(const Tensor& x);
Tensor gelu_in_fp16(const Tensor& x);

}  // namespace mpconvert
