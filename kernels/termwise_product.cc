#include "kernels/termwise_product.h"

#include <algorithm>

#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/termwise_product.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;

HWY_INLINE hn::Vec<Floats> add_term(hn::Vec<Floats> sum, hn::Vec<Floats> a, hn::Vec<Floats> b) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  const auto term = hn::PromoteTo(Floats(), hn::DemoteTo(halves, hn::Mul(a, b)));
  return hn::PromoteTo(Floats(), hn::DemoteTo(halves, hn::Add(sum, term)));
}

void add_terms(const float* a, const float* b, float* sums, size_t count) {
  const Floats floats;
  for (size_t at = 0; at < count; at += hn::Lanes(floats)) {
    const size_t left = count - at;
    const auto sum =
        add_term(hn::LoadN(floats, sums + at, left), hn::LoadN(floats, a + at, left), hn::LoadN(floats, b + at, left));
    hn::StoreN(sum, floats, sums + at, left);
  }
}

void sum_rows(int64_t rows, int64_t n, int64_t k, const float* a, const float* b, float* out) {
  const Floats floats;
  constexpr int64_t kRows = 4;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  for (int64_t row = 0; row < rows; row += kRows) {
    for (int64_t column = 0; column < n; column += lanes) {
      // Four rows at once hide each sum's latency. Past the end, the last row is computed again.
      const auto index = [&](int64_t offset) { return std::min(row + offset, rows - 1); };
      const float *a0 = a + index(0) * k, *a1 = a + index(1) * k, *a2 = a + index(2) * k, *a3 = a + index(3) * k;
      auto s0 = hn::Zero(floats), s1 = s0, s2 = s0, s3 = s0;
      for (int64_t at = 0; at < k; ++at) {
        const auto weights = hn::LoadN(floats, b + at * n + column, n - column);
        s0 = add_term(s0, hn::Set(floats, a0[at]), weights);
        s1 = add_term(s1, hn::Set(floats, a1[at]), weights);
        s2 = add_term(s2, hn::Set(floats, a2[at]), weights);
        s3 = add_term(s3, hn::Set(floats, a3[at]), weights);
      }
      hn::StoreN(s0, floats, out + index(0) * n + column, n - column);
      hn::StoreN(s1, floats, out + index(1) * n + column, n - column);
      hn::StoreN(s2, floats, out + index(2) * n + column, n - column);
      hn::StoreN(s3, floats, out + index(3) * n + column, n - column);
    }
  }
}

}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {

HWY_EXPORT(add_terms);
HWY_EXPORT(sum_rows);

void add_rounded_terms(const float* a, const float* b, float* sums, int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_terms)(a, b, sums, count);
}

void multiply_term_by_term(int64_t m, int64_t n, int64_t k, const float* a, const float* b, float* out) {
  constexpr int64_t kLeastWork = 1 << 16;
  parallel_for(m, kLeastWork / std::max<int64_t>(n * k, 1) + 1, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(sum_rows)(end - begin, n, k, a + begin * k, b, out + begin * n);
  });
}

}  // namespace mpconvert
#endif
