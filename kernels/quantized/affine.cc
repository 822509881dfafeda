#include "kernels/quantized/affine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "core/half.h"
#include "core/minifloat.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized/affine.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Floats>;

// Calls step(position, count, scale, zero_point) on each vector of a run. Only the last may be partial.
template <class Step>
HWY_INLINE void for_each_vector(const AffineRun run, const Step& step) {
  const Floats floats;
  const size_t lanes = hn::Lanes(floats), count = run.count;
  auto scale = hn::Set(floats, *run.scale), zero = hn::Set(floats, *run.zero_point);
  size_t i = 0;
  if (run.per_element) {
    for (; i + lanes <= count; i += lanes)
      step(i, lanes, hn::LoadU(floats, run.scale + i), hn::LoadU(floats, run.zero_point + i));
    scale = hn::LoadNOr(scale, floats, run.scale + i, count - i);
    zero = hn::LoadN(floats, run.zero_point + i, count - i);
  } else {
    for (; i + lanes <= count; i += lanes) step(i, lanes, scale, zero);
  }
  if (i < count) step(i, count - i, scale, zero);
}

template <class Tag>
HWY_INLINE auto load(Tag tag, const hn::TFromD<Tag>* from, size_t count) {
  return count == hn::Lanes(tag) ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
}

template <class Tag>
HWY_INLINE void store(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* to, size_t count) {
  count == hn::Lanes(tag) ? hn::StoreU(values, tag, to) : hn::StoreN(values, tag, to, count);
}

template <RoundingRule kRule, class Word>
void quantize_words(const float* in, const AffineRun& run, const DTypeInfo& type, Word* out) {
  constexpr bool kLinear = kRule == RoundingRule::quantize_linear;
  const Floats floats;
  const hn::Rebind<Word, Floats> words;
  const auto lowest = hn::Set(floats, static_cast<float>(kLinear ? type.lowest : std::max(type.lowest, -type.highest)));
  const auto highest = hn::Set(floats, static_cast<float>(type.highest));
  for_each_vector(run, [=](size_t i, size_t count, auto scale, auto zero) __attribute__((always_inline)) HWY_ATTR {
    auto code = load(floats, in + i, count);
    if constexpr (kLinear) {
      code = hn::Add(hn::Round(hn::Div(code, scale)), zero);
      code = hn::Min(hn::IfThenElse(hn::Ge(code, lowest), code, lowest), highest);
    } else {
      const auto scaled = hn::Mul(hn::Sub(code, zero), scale), clamped = hn::Clamp(scaled, lowest, highest);
      code = hn::IfThenZeroElse(hn::IsNaN(scaled), hn::Add(clamped, hn::CopySignToAbs(hn::Set(floats, 0.5F), clamped)));
    }
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::ConvertInRangeTo(Integers(), code));
    store(hn::TruncateTo(words, bits), words, out + i, count);
  });
}

template <class Code>
void dequantize_codes(const Code* in, const AffineRun& run, float* out) {
  const Floats floats;
  for_each_vector(run, [&](size_t i, size_t count, auto scale, auto zero) __attribute__((always_inline)) HWY_ATTR {
    const auto codes = load(hn::Rebind<Code, Floats>(), in + i, count);
    if constexpr (std::is_same_v<Code, float>) {
      store(hn::Mul(hn::Sub(codes, zero), scale), floats, out + i, count);
    } else {
      store(hn::Mul(hn::Sub(hn::ConvertTo(floats, hn::PromoteTo(Integers(), codes)), zero), scale), floats, out + i,
            count);
    }
  });
}

void quantize_any(const float* in, const AffineRun& run, DType codes, RoundingRule rule, std::byte* out) {
  using enum RoundingRule;
  const DTypeInfo& type = info(codes);
  if (type.bits > 8) return quantize_words<quantize_linear>(in, run, type, reinterpret_cast<uint16_t*>(out));
  if (rule == quantize_v2) return quantize_words<quantize_v2>(in, run, type, reinterpret_cast<uint8_t*>(out));
  quantize_words<quantize_linear>(in, run, type, reinterpret_cast<uint8_t*>(out));
}

void divide_by_scales(const float* in, const AffineRun& run, float* out) {
  for_each_vector(run, [=](size_t i, size_t count, auto scale, auto) __attribute__((always_inline)) HWY_ATTR {
    store(hn::Div(load(Floats(), in + i, count), scale), Floats(), out + i, count);
  });
}

// Subtracts the negated zero point, as -0 + 0 would lose the sign.
void add_zero_points(const AffineRun& run, float* values) {
  for_each_vector(run, [=](size_t i, size_t count, auto, auto zero) __attribute__((always_inline)) HWY_ATTR {
    store(hn::Sub(load(Floats(), values + i, count), hn::Sub(hn::Zero(Floats()), zero)), Floats(), values + i, count);
  });
}

void widen_range(const float* in, size_t count, float& min, float& max) {
  const Floats floats;
  auto low = hn::Set(floats, min), high = hn::Set(floats, max);
  const auto take = [&](auto values) __attribute__((always_inline)) HWY_ATTR {
    const auto finite = hn::IsFinite(values);
    low = hn::Min(low, hn::IfThenElse(finite, values, hn::Inf(floats)));
    high = hn::Max(high, hn::IfThenElse(finite, values, hn::Set(floats, -INFINITY)));
  };
  size_t i = 0;
  for (; i + hn::Lanes(floats) <= count; i += hn::Lanes(floats)) take(hn::LoadU(floats, in + i));
  take(hn::LoadNOr(hn::NaN(floats), floats, in + i, count - i));
  min = hn::ReduceMin(floats, low);
  max = hn::ReduceMax(floats, high);
}

void dequantize_any(const std::byte* in, DType codes, const AffineRun& run, float* out) {
  if (codes == DType::int8) return dequantize_codes(reinterpret_cast<const int8_t*>(in), run, out);
  if (codes == DType::uint8) return dequantize_codes(reinterpret_cast<const uint8_t*>(in), run, out);
  dequantize_codes(reinterpret_cast<const float*>(in), run, out);
}

}  // namespace
}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {

HWY_EXPORT(quantize_any);
HWY_EXPORT(divide_by_scales);
HWY_EXPORT(add_zero_points);
HWY_EXPORT(widen_range);
HWY_EXPORT(dequantize_any);

namespace {

// Work of several steps is done on parts that stay in the nearest cache.
using Part = std::array<float, 1024>;

const float* widened(const Tensor& x, int64_t offset, int64_t count, Part& buffer) {
  if (!is_half(x.dtype())) return x.data<float>() + offset;
  decode_half(x.dtype(), reinterpret_cast<const uint16_t*>(x.bytes()) + offset, buffer.data(), count);
  return buffer.data();
}

}  // namespace

void quantize_run(const Tensor& x, int64_t offset, const AffineRun& run, const Quantizer& quantizer, std::byte* codes) {
  const DTypeInfo& type = info(quantizer.codes);
  const bool is_integral = type.kind != NumberKind::floating,
             divides_first = !is_integral || is_half(quantizer.precision);
  alignas(64) Part buffer;
  const int64_t step = divides_first || is_half(x.dtype()) ? std::ssize(buffer) : run.count;
  for (int64_t done = 0; done < run.count; done += step) {
    const int64_t parameter = run.per_element ? done : 0;
    AffineRun part = {run.scale + parameter, run.zero_point + parameter, run.per_element,
                      std::min(step, run.count - done)};
    const float* in = widened(x, offset + done, part.count, buffer);
    std::byte* out = codes + (offset + done) * (type.bits > 8 ? 2 : 1);
    if (divides_first) {
      HWY_DYNAMIC_DISPATCH(divide_by_scales)(in, part, buffer.data());
      in = buffer.data();
      if (is_half(quantizer.precision)) round_to_half(quantizer.precision, in, buffer.data(), part.count);
      static const std::vector<float> ones(buffer.size(), 1);
      part.scale = ones.data();
    }
    if (is_integral) {
      HWY_DYNAMIC_DISPATCH(quantize_any)(in, part, quantizer.codes, quantizer.rule, out);
    } else {
      HWY_DYNAMIC_DISPATCH(add_zero_points)(part, buffer.data());
      encode_minifloat(quantizer.codes, in, reinterpret_cast<uint8_t*>(out), part.count, quantizer.saturate);
    }
  }
}

std::pair<float, float> finite_range(const Tensor& x) {
  constexpr int64_t kGrain = 1 << 15;
  float min = INFINITY, max = -INFINITY;
  std::mutex mutex;
  parallel_for(x.size(), kGrain, [&](int64_t begin, int64_t end) {
    float low = INFINITY, high = -INFINITY;
    alignas(64) Part buffer;
    const int64_t step = is_half(x.dtype()) ? std::ssize(buffer) : end - begin;
    for (; begin < end; begin += step) {
      const int64_t count = std::min(step, end - begin);
      HWY_DYNAMIC_DISPATCH(widen_range)(widened(x, begin, count, buffer), count, low, high);
    }
    const std::lock_guard lock(mutex);
    min = std::min(min, low);
    max = std::max(max, high);
  });
  return min <= max ? std::pair(min, max) : std::pair(0.0F, 0.0F);
}

void dequantize_run(const std::byte* in, DType codes, const AffineRun& run, float* out) {
  HWY_DYNAMIC_DISPATCH(dequantize_any)(in, codes, run, out);
}

}  // namespace mpconvert
#endif
