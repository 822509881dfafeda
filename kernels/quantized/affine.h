// The arithmetic of QuantizeLinear and DequantizeLinear on runs of elements, in SIMD.
#pragma once

#include <cstddef>

#include "core/dtype.h"

namespace mpconvert {

// One scale and zero point for a whole run, or one for each of its elements.
struct AffineRun {
  const float *scale, *zero_point;
  bool per_element;
  int64_t count;
};

// out = clamp(round(in / scale) + zero_point), with ties to even. NaN gives the lowest code.
// `codes` has at most 16 bits; those narrower than a byte are written one to a byte.
void quantize_run(const float* in, const AffineRun& run, DType codes, std::byte* out);
// out = (in - zero_point) * scale. `codes` is int8, uint8 or fp32.
void dequantize_run(const std::byte* in, DType codes, const AffineRun& run, float* out);

}  // namespace mpconvert
