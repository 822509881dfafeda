// Sums as Arm's fp16 kernels compute them: in order, with one fused multiply-add for each term, rounded to fp16.
#pragma once

#include <span>

#include "kernels/datum.h"

namespace mpconvert {

// A matrix within an array of floats.
struct StridedMatrix {
  const float* data;
  int64_t row_stride, column_stride = 1;
};

// sums[m, n] += a[m, k] * b[k, n]. The rows of `a` are dense, and those of the sums are `stride` apart.
void add_product_in_fp16(int64_t m, int64_t n, int64_t k, const float* a, int64_t a_stride, StridedMatrix b,
                         float* sums, int64_t stride);

// For one pixel of a depthwise convolution: sums[c] += image[offsets[t] + c] * weights[positions[t], c] for each tap t.
void add_taps_in_fp16(const float* image, std::span<const int64_t> offsets, const float* weights,
                      std::span<const int64_t> positions, float* sums, int64_t channels);

// Sums of this shape before their first term: the bias, if there is one, along the last axis.
Tensor starting_sums(const Shape& shape, const Tensor* bias);

// [m, k] times one matrix, which may be an unloaded constant.
Tensor dense_layer_in_fp16(const Tensor& a, const Datum& b, bool transposed, const Tensor* bias);

}  // namespace mpconvert
