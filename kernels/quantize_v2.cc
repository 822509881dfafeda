#include "kernels/quantize_v2.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <mutex>

#include "core/error.h"
#include "core/half.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize_v2.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

// Calls step(values, offset, count) for each vector. Lanes past the end hold NaN.
template <class Step>
HWY_INLINE void for_each_vector(std::span<const float> in, const Step& step) {
  const size_t lanes = hn::Lanes(Floats());
  size_t i = 0;
  for (; i + lanes <= in.size(); i += lanes) step(hn::LoadU(Floats(), &in[i]), i, lanes);
  if (i < in.size()) step(hn::LoadNOr(hn::NaN(Floats()), Floats(), &in[i], in.size() - i), i, in.size() - i);
}

void widen_range(std::span<const float> in, float& min, float& max) {
  Vector low = hn::Set(Floats(), min), high = hn::Set(Floats(), max);
  for_each_vector(in, [&](Vector values, size_t, size_t) HWY_ATTR {
    const auto finite = hn::IsFinite(values);
    low = hn::Min(low, hn::IfThenElse(finite, values, hn::Inf(Floats())));
    high = hn::Max(high, hn::IfThenElse(finite, values, hn::Set(Floats(), -INFINITY)));
  });
  min = hn::ReduceMin(Floats(), low);
  max = hn::ReduceMax(Floats(), high);
}

// (x - offset)·scale within [lowest, highest], rounded half away from zero, as bytes.
void round_to_bytes(std::span<const float> in, float offset, float scale, float lowest, float highest, uint8_t* out) {
  const Floats floats;
  const hn::Rebind<uint8_t, Floats> bytes;
  for_each_vector(in, [=](Vector values, size_t at, size_t count) HWY_ATTR {
    const Vector scaled = hn::Mul(hn::Sub(values, hn::Set(floats, offset)), hn::Set(floats, scale));
    const Vector clamped = hn::Clamp(scaled, hn::Set(floats, lowest), hn::Set(floats, highest));
    const Vector nudged = hn::Add(clamped, hn::CopySignToAbs(hn::Set(floats, 0.5F), clamped));
    const auto rounded =
        hn::ConvertInRangeTo(hn::RebindToSigned<Floats>(), hn::IfThenZeroElse(hn::IsNaN(scaled), nudged));
    const auto narrow = hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded));
    count == hn::Lanes(floats) ? hn::StoreU(narrow, bytes, out + at) : hn::StoreN(narrow, bytes, out + at, count);
  });
}

}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {

HWY_EXPORT(widen_range);
HWY_EXPORT(round_to_bytes);

namespace {

constexpr int64_t kGrain = 1 << 15;

// Calls visit(values, offset) on [begin, end) as fp32. 16-bit input is widened in parts that stay in the nearest cache.
void visit_floats(const Tensor& input, int64_t begin, int64_t end,
                  FunctionRef<void(std::span<const float>, int64_t)> visit) {
  if (input.dtype() == DType::fp32) return visit(input.values<float>().subspan(begin, end - begin), begin);
  alignas(64) std::array<float, 1024> widened;
  for (; begin < end; begin += widened.size()) {
    const int64_t count = std::min<int64_t>(widened.size(), end - begin);
    decode_half(input.dtype(), reinterpret_cast<const uint16_t*>(input.bytes()) + begin, widened.data(), count);
    visit(std::span(widened).first(count), begin);
  }
}

std::pair<float, float> finite_range(const Tensor& input) {
  float min = INFINITY, max = -INFINITY;
  std::mutex mutex;
  parallel_for(input.size(), kGrain, [&](int64_t begin, int64_t end) {
    float low = INFINITY, high = -INFINITY;
    visit_floats(input, begin, end,
                 [&](std::span<const float> values, int64_t) { HWY_DYNAMIC_DISPATCH(widen_range)(values, low, high); });
    const std::lock_guard lock(mutex);
    min = std::min(min, low);
    max = std::max(max, high);
  });
  return min <= max ? std::pair(min, max) : std::pair(0.0F, 0.0F);
}

}  // namespace

QuantizeV2Result quantize_v2(const Tensor& input, const QuantizeV2Settings& settings) {
  const bool calibrated = settings.min_calib_range && settings.max_calib_range;
  float min = settings.min_calib_range.value_or(0), max = settings.max_calib_range.value_or(0);
  if (calibrated && !(std::isfinite(min) && std::isfinite(max) && min <= max)) {
    throw InputError("quantize_v2 can't use the calibrated range ", min, " to ", max);
  }
  if (input.dtype() == DType::int8 || input.dtype() == DType::uint8) {
    if (calibrated) return {input, min, max};
    return input.dtype() == DType::int8 ? QuantizeV2Result{input, -127, 127} : QuantizeV2Result{input, 0, 255};
  }
  if (!is_compute_float(input.dtype())) throw InputError("quantize_v2 can't read ", input.dtype());
  DType out_type = settings.out_type;
  if (out_type == DType::undefined) out_type = calibrated && min >= 0 ? DType::uint8 : DType::int8;
  if (out_type != DType::int8 && out_type != DType::uint8) throw InputError("quantize_v2 can't write ", out_type);

  if (!calibrated) std::tie(min, max) = finite_range(input);
  const bool symmetric = out_type == DType::int8;
  if (symmetric) {
    max = std::max(std::fabs(min), std::fabs(max));
    min = -max;
  }
  const float offset = symmetric ? 0 : min, highest = symmetric ? 127 : 255, lowest = symmetric ? -127 : 0;
  const double width = static_cast<double>(max) - offset;
  const auto scale = static_cast<float>(width > 0 ? std::min<double>(highest / width, FLT_MAX) : 0);
  Tensor values(out_type, input.shape());
  auto* out = reinterpret_cast<uint8_t*>(values.mutable_bytes());
  parallel_for(input.size(), kGrain, [&](int64_t begin, int64_t end) {
    visit_floats(input, begin, end, [&](std::span<const float> part, int64_t at) {
      HWY_DYNAMIC_DISPATCH(round_to_bytes)(part, offset, scale, lowest, highest, out + at);
    });
  });
  return {values, min, max};
}

}  // namespace mpconvert
#endif
