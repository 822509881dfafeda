// SIMD loops over floats, for one thread. Pointers need no alignment, and an output may be one of the inputs.
#pragma once

#include <cstdint>
#include <span>

namespace mpconvert {

enum class VectorOp : uint8_t {
  none,
  // Of x and y.
  add,
  subtract,
  multiply,
  divide,
  minimum,
  maximum,
  power,
  prelu,
  requantize,  // clip(round(x / y), alpha, beta) * y
  // Of x, and perhaps of alpha and beta.
  copy,
  abs,
  negate,
  reciprocal,
  sqrt,
  floor,
  round,
  exp,
  erf,
  tanh,
  sigmoid,
  swish,
  relu,
  leaky_relu,
  clip,
  hard_sigmoid,
  hard_swish,
  gelu,
  gelu_tanh,
};

// NaNs pass through every function but requantize. `y` may be null for a function of x alone.
void apply_vector_op(VectorOp op, const float* x, const float* y, float alpha, float beta, float* out, int64_t count);

// out[i] is the sum or the maximum of base[offset + i] over all offsets, of which there is at least one.
void combine_rows(VectorOp op, const float* base, std::span<const int64_t> offsets, float* out, int64_t count);

// out[j] is the dot product of `row` with row j of `matrix`.
void dot_rows(const float* row, const float* matrix, int64_t length, float* out, int64_t count);

// NaN if any element is.
float row_maximum(const float* in, int64_t count);

void softmax_row(const float* in, float* out, int64_t count, bool logarithm);

struct RowMoments {
  float mean, variance;
};
// If not `centered`, the mean is taken to be 0.
RowMoments row_moments(const float* in, int64_t count, bool centered);
// out = (in - mean) * factor * scale + bias. Null stands for a scale of 1 or a bias of 0.
void normalize_row(const float* in, float mean, float factor, const float* scale, const float* bias, float* out,
                   int64_t count);

// out[column * out_stride + row] = in[row * in_stride + column], for any elements of four bytes.
void transpose_words(const uint32_t* in, int64_t in_stride, uint32_t* out, int64_t out_stride, int64_t rows,
                     int64_t columns);

}  // namespace mpconvert
