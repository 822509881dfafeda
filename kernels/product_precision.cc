#include "kernels/product_precision.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/half.h"
#include "core/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/onednn.h"

namespace mpconvert {

Tensor keep_bits(const Tensor& tensor, int bits) {
  const int dropped = info(DType::fp32).precision_bits - bits;
  if (dropped == 0) return tensor;
  Tensor result(DType::fp32, tensor.shape());
  const float* in = tensor.data<float>();
  float* out = result.mutable_data<float>();
  const uint32_t mask = (1U << dropped) - 1;
  parallel_for(tensor.size(), kElementGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto word = std::bit_cast<uint32_t>(in[i]);
      out[i] = std::isnan(in[i]) ? in[i] : std::bit_cast<float>((word + mask / 2 + (word >> dropped & 1)) & ~mask);
    }
  });
  return result;
}

void multiply_with_accumulator(DType accumulator, int64_t m, int64_t n, int64_t k, const float* a, const float* b,
                               float* out) {
  constexpr int64_t kStep = 16, kRows = 48;
  parallel_for((m + kRows - 1) / kRows, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * kRows; row < std::min(m, end * kRows); row += kRows) {
      const int64_t rows = std::min(kRows, m - row);
      float* sums = out + row * n;
      for (int64_t at = 0; at < k; at += kStep) {
        onednn_sgemm(false, false, rows, n, std::min(kStep, k - at), 1, a + row * k + at, k, b + at * n, n, at ? 1 : 0,
                     sums, n);
        round_to_half(accumulator, sums, sums, rows * n);
      }
    }
  });
}

}  // namespace mpconvert
