// What products lose on hardware that is less exact than fp32.
#pragma once

#include "kernels/context.h"
#include "kernels/gemm.h"

namespace mpconvert {

// Rounds floats to this many significand bits, ties to even. Shares the elements if that is all 24.
Tensor keep_bits(const Tensor& tensor, int bits);

// out[m, n] = a[m, k] * b[k, n], as matrix units with a 16-bit accumulator compute it: 16 terms at a time are added
// exactly, and the running sum is rounded after each such step.
void multiply_with_accumulator(DType accumulator, int64_t m, int64_t n, int64_t k, const float* a, const float* b,
                               float* out);

inline const KernelContext& context_or_default(const KernelContext* context) {
  static constexpr KernelContext kDefault;
  return context ? *context : kDefault;
}

}  // namespace mpconvert
