#include "core/half.h"

#include <hwy/cache_control.h>

#include <bit>
#include <cmath>

#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/half.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;

// Without F16C, Highway's fp16 conversions do not keep infinities and NaNs, so the scalar codec does that work.
constexpr bool kHasFp16 = !HWY_ARCH_X86 ? HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128 : HWY_TARGET <= HWY_AVX2;

// Rounded to bf16, in the upper half of each word. Integer arithmetic, as the CPU's own instruction drops subnormals.
HWY_INLINE hn::Vec<Words> bf16_words(hn::Vec<Floats> values) {
  const Words words;
  const auto bits = hn::BitCast(words, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  return hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Or(bits, hn::Set(words, 0x400000)),
                        hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7fff)));
}

void encode(DType format, const float* in, uint16_t* out, int64_t count) {
  const Floats floats;
  const Halves halves;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  int64_t i = 0;
  if (format == DType::bf16) {
    for (; i + lanes <= count; i += lanes) {
      const auto bits = hn::ShiftRight<16>(bf16_words(hn::LoadU(floats, in + i)));
      hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<Floats>(), bits)), halves, out + i);
    }
  } else if (kHasFp16) {
    for (; i + lanes <= count; i += lanes) {
      const auto narrow = hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), hn::LoadU(floats, in + i));
      hn::StoreU(hn::BitCast(halves, narrow), halves, out + i);
    }
  }
  for (; i < count; ++i) out[i] = encode_half(format, in[i]);
}

void decode(DType format, const uint16_t* in, float* out, int64_t count, bool past_cache) {
  const Floats floats;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  int64_t i = 0;
  for (; past_cache && i < count && !hn::IsAligned(floats, out + i); ++i) out[i] = decode_half(format, in[i]);
  const auto store = [&](hn::Vec<Floats> values) HWY_ATTR {
    past_cache ? hn::Stream(values, floats, out + i) : hn::StoreU(values, floats, out + i);
  };
  if (format == DType::bf16) {
    for (; i + lanes <= count; i += lanes) {
      const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(Words(), hn::LoadU(Halves(), in + i)));
      store(hn::BitCast(floats, bits));
    }
  } else if (kHasFp16) {
    for (; i + lanes <= count; i += lanes) {
      const auto narrow = hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), hn::LoadU(Halves(), in + i));
      store(hn::PromoteTo(floats, narrow));
    }
  }
  for (; i < count; ++i) out[i] = decode_half(format, in[i]);
  if (past_cache) hwy::FlushStream();
}

void round(DType format, const float* in, float* out, int64_t count) {
  const Floats floats;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  int64_t i = 0;
  if (format == DType::bf16) {
    for (; i + lanes <= count; i += lanes) {
      const auto bits = hn::And(bf16_words(hn::LoadU(floats, in + i)), hn::Set(Words(), 0xffff0000));
      hn::StoreU(hn::BitCast(floats, bits), floats, out + i);
    }
  } else if (kHasFp16) {
    for (; i + lanes <= count; i += lanes) {
      const auto narrow = hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), hn::LoadU(floats, in + i));
      hn::StoreU(hn::PromoteTo(floats, narrow), floats, out + i);
    }
  }
  for (; i < count; ++i) out[i] = round_to_half(format, in[i]);
}

}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {

HWY_EXPORT(encode);
HWY_EXPORT(decode);
HWY_EXPORT(round);

// A weight is streamed in parts of this size, on one thread, which leaves the others free to hash.
constexpr int64_t kGrain = 1 << 18;
// A result this long would not stay in the cache, so it is written around it, which saves reading it first.
constexpr int64_t kBeyondCache = 1 << 23;

uint16_t encode_half(DType format, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (format == DType::bf16) return (std::isnan(value) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
  if (std::isnan(value)) return sign | 0x7e00 | (magnitude >> 13 & 0x3ff);
  if (std::fabs(value) >= 65520.0F) return sign | 0x7c00;
  if (std::fabs(value) < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(std::fabs(value) * 0x1p24F));
  return sign | (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

float decode_half(DType format, uint16_t bits) {
  if (format == DType::bf16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const uint32_t exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
  const uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + 127 - 15;
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return bits & 0x8000 ? -magnitude : magnitude;
}

void encode_half(DType format, const float* in, uint16_t* out, int64_t count) {
  parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(encode)(format, in + begin, out + begin, end - begin);
  });
}

void decode_half(DType format, const uint16_t* in, float* out, int64_t count) {
  parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(decode)(format, in + begin, out + begin, end - begin, count >= kBeyondCache);
  });
}

void round_to_half(DType format, const float* in, float* out, int64_t count) {
  parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(round)(format, in + begin, out + begin, end - begin);
  });
}

}  // namespace mpconvert
#endif
