#include "kernels/arm/fp16_sums.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/cast.h"
#include "core/parallel.h"
#include "graph/weight.h"
#include "kernels/gemm.h"
#include "kernels/operand.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/arm/fp16_sums.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;

// The product of two fp16 values is exact in fp32, so a CPU without a fused multiply-add gives the same.
HWY_INLINE hn::Vec<Floats> fused_term(hn::Vec<Floats> sum, hn::Vec<Floats> a, hn::Vec<Floats> b) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  return hn::PromoteTo(Floats(), hn::DemoteTo(halves, hn::MulAdd(a, b, sum)));
}

// Past the last of `rows`, that row is computed again.
template <int64_t kRows, int64_t kVectors>
HWY_INLINE void add_tile(int64_t rows, int64_t columns, int64_t k, const float* a, int64_t a_stride, const float* panel,
                         float* sums, int64_t stride) {
  const Floats floats;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  const auto count = [&](int64_t vector) { return std::max<int64_t>(columns - vector * lanes, 0); };
  hn::Vec<Floats> tile[kRows * kVectors];
  std::array<const float*, kRows> factors{};
  HWY_UNROLL(16)
  for (int64_t at = 0; at < kRows * kVectors; ++at) {
    const int64_t row = std::min(at / kVectors, rows - 1), vector = at % kVectors;
    factors[at / kVectors] = a + row * a_stride;
    tile[at] = hn::LoadN(floats, sums + row * stride + vector * lanes, count(vector));
  }
  for (int64_t term = 0; term < k; ++term, panel += kVectors * lanes) {
    HWY_UNROLL(16)
    for (int64_t at = 0; at < kRows * kVectors; ++at) {
      tile[at] = fused_term(tile[at], hn::Set(floats, factors[at / kVectors][term]),
                            hn::LoadU(floats, panel + at % kVectors * lanes));
    }
  }
  HWY_UNROLL(16)
  for (int64_t at = 0; at < kRows * kVectors; ++at) {
    const int64_t row = at / kVectors, vector = at % kVectors;
    if (row < rows) hn::StoreN(tile[at], floats, sums + row * stride + vector * lanes, count(vector));
  }
}

template <int64_t kRows, int64_t kVectors>
void add_panels(int64_t m, int64_t n, int64_t k, const float* a, int64_t a_stride, StridedMatrix b, float* sums,
                int64_t stride) {
  constexpr int64_t kDepth = 512;  // so that a panel stays in the cache
  const int64_t width = kVectors * static_cast<int64_t>(hn::Lanes(Floats()));
  std::vector<float> panel(std::min(k, kDepth) * width);
  for (int64_t first = 0; first < k; first += kDepth) {
    const int64_t depth = std::min(kDepth, k - first);
    for (int64_t column = 0; column < n; column += width) {
      const int64_t columns = std::min(width, n - column);
      for (int64_t term = 0; term < depth; ++term) {
        const float* source = b.data + (first + term) * b.row_stride + column * b.column_stride;
        if (b.column_stride == 1) {
          std::copy_n(source, columns, &panel[term * width]);
        } else {
          for (int64_t at = 0; at < columns; ++at) panel[term * width + at] = source[at * b.column_stride];
        }
      }
      for (int64_t row = 0; row < m; row += kRows) {
        add_tile<kRows, kVectors>(std::min(kRows, m - row), columns, depth, a + row * a_stride + first, a_stride,
                                  panel.data(), sums + row * stride + column, stride);
      }
    }
  }
}

// Twelve sums at once hide the latency of a term's two conversions, and fit in AVX2's registers.
void add_block(int64_t m, int64_t n, int64_t k, const float* a, int64_t a_stride, StridedMatrix b, float* sums,
               int64_t stride) {
  const bool is_narrow = n <= static_cast<int64_t>(hn::Lanes(Floats()));
  (is_narrow ? add_panels<12, 1> : m > 2 ? add_panels<6, 2> : add_panels<1, 8>)(m, n, k, a, a_stride, b, sums, stride);
}

void add_taps(const float* image, std::span<const int64_t> offsets, const float* weights,
              std::span<const int64_t> positions, float* sums, int64_t channels) {
  const Floats floats;
  for (int64_t at = 0; at < channels; at += static_cast<int64_t>(hn::Lanes(floats))) {
    const int64_t left = channels - at;
    auto sum = hn::LoadN(floats, sums + at, left);
    for (size_t tap = 0; tap < offsets.size(); ++tap) {
      sum = fused_term(sum, hn::LoadN(floats, image + offsets[tap] + at, left),
                       hn::LoadN(floats, weights + positions[tap] * channels + at, left));
    }
    hn::StoreN(sum, floats, sums + at, left);
  }
}

}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {

HWY_EXPORT(add_block);
HWY_EXPORT(add_taps);

void add_product_in_fp16(int64_t m, int64_t n, int64_t k, const float* a, int64_t a_stride, StridedMatrix b,
                         float* sums, int64_t stride) {
  // Whole tiles, and enough rows to repay the packing of a panel.
  constexpr int64_t kRows = 240, kColumns = 128, kLeastWork = 1 << 17;
  const int64_t across = (n + kColumns - 1) / kColumns, work = std::min(m, kRows) * std::min(n, kColumns) * k;
  if (work == 0) return;
  parallel_for((m + kRows - 1) / kRows * across, kLeastWork / work + 1, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block / across * kRows, column = block % across * kColumns;
      const StridedMatrix part{b.data + column * b.column_stride, b.row_stride, b.column_stride};
      HWY_DYNAMIC_DISPATCH(add_block)
      (std::min(kRows, m - row), std::min(kColumns, n - column), k, a + row * a_stride, a_stride, part,
       sums + row * stride + column, stride);
    }
  });
}

void add_taps_in_fp16(const float* image, std::span<const int64_t> offsets, const float* weights,
                      std::span<const int64_t> positions, float* sums, int64_t channels) {
  HWY_DYNAMIC_DISPATCH(add_taps)(image, offsets, weights, positions, sums, channels);
}

Tensor starting_sums(const Shape& shape, const Tensor* bias) {
  if (!bias) return Tensor::zeros(DType::fp32, shape);
  Tensor sums(DType::fp32, shape);
  for (int64_t at = 0; at < sums.size(); at += bias->size())
    std::copy_n(bias->data<float>(), bias->size(), sums.mutable_data<float>() + at);
  return sums;
}

Tensor dense_layer_in_fp16(const Tensor& a, const Datum& b, bool transposed, const Tensor* bias) {
  const Shape shape = shape_of(b);
  const int64_t m = a.dim(0), k = a.dim(1), n = shape[transposed ? 0 : 1], width = shape[1];
  const Weight* weight = b.tensor.defined() ? nullptr : b.weight;
  const bool in_strips = weight && weight->size() > kLargestWholeWeight && weight->loads_in_parts();
  const int64_t step = in_strips ? std::max<int64_t>(kWeightStrip / width, 1) : shape[0];
  Tensor result = starting_sums({m, n}, bias);
  auto* sums = result.mutable_data<float>();
  for (int64_t first = 0; first < shape[0]; first += step) {
    const int64_t count = std::min(step, shape[0] - first);
    const Tensor rows = in_strips ? cast(weight->load_part(first * width, count * width), DType::fp32) : dense(b);
    if (transposed) {
      add_product_in_fp16(m, count, k, a.data<float>(), k, {rows.data<float>(), 1, k}, sums + first, n);
    } else {
      add_product_in_fp16(m, n, count, a.data<float>() + first, k, {rows.data<float>(), n}, sums, n);
    }
  }
  return result;
}

}  // namespace mpconvert
#endif
