#include "kernels/quantized/affine.h"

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
HWY_INLINE void for_each_vector(const AffineRun& run, const Step& step) {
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

template <class Word>
void quantize_words(const float* in, const AffineRun& run, const DTypeInfo& type, Word* out) {
  const Floats floats;
  const hn::Rebind<Word, Floats> words;
  const auto lowest = hn::Set(floats, static_cast<float>(type.lowest));
  const auto highest = hn::Set(floats, static_cast<float>(type.highest));
  for_each_vector(run, [&](size_t i, size_t count, auto scale, auto zero) __attribute__((always_inline)) HWY_ATTR {
    const auto code = hn::Add(hn::Round(hn::Div(load(floats, in + i, count), scale)), zero);
    const auto clamped = hn::Min(hn::IfThenElse(hn::Ge(code, lowest), code, lowest), highest);
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::ConvertInRangeTo(Integers(), clamped));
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

void quantize_any(const float* in, const AffineRun& run, DType codes, std::byte* out) {
  const DTypeInfo& type = info(codes);
  if (type.bits > 8) return quantize_words(in, run, type, reinterpret_cast<uint16_t*>(out));
  quantize_words(in, run, type, reinterpret_cast<uint8_t*>(out));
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
HWY_EXPORT(dequantize_any);

void quantize_run(const float* in, const AffineRun& run, DType codes, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(quantize_any)(in, run, codes, out);
}

void dequantize_run(const std::byte* in, DType codes, const AffineRun& run, float* out) {
  HWY_DYNAMIC_DISPATCH(dequantize_any)(in, codes, run, out);
}

}  // namespace mpconvert
#endif
