// The arithmetic of QuantizeLinear, quantize_v2 and DequantizeLinear on runs of elements, in SIMD.
#pragma once

#include "core/tensor.h"

namespace mpconvert {

// One scale and zero point for a whole run, or one for each of its elements.
struct AffineRun {
  const float *scale, *zero_point;
  bool per_element;
  int64_t count;
};

enum class RoundingRule : uint8_t {
  // round(x / scale) + zero_point, ties to even. NaN gives the lowest integer.
  quantize_linear,
  // round((x - zero_point) * scale), ties away from zero; int8 stays within ±127. NaN gives 0.
  quantize_v2,
};

struct Quantizer {
  DType codes;  // an integer of at most 16 bits or a minifloat; those narrower than a byte are written one to a byte
  RoundingRule rule = RoundingRule::quantize_linear;
  DType precision = DType::fp32;  // the quotient is rounded to this type first
  bool saturate = true;           // for minifloats
};

// Quantizes the run of `x`, which is fp32, fp16 or bf16, that starts at `offset`, to the same place in `codes`.
void quantize_run(const Tensor& x, int64_t offset, const AffineRun& run, const Quantizer& quantizer, std::byte* codes);
// out = (in - zero_point) * scale. `codes` is int8, uint8 or fp32.
void dequantize_run(const std::byte* in, DType codes, const AffineRun& run, float* out);

// The least and greatest finite value, on all threads; 0 and 0 if there is none.
std::pair<float, float> finite_range(const Tensor& x);

}  // namespace mpconvert
