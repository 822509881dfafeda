#include "core/minifloat.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/cast.h"
#include "core/parallel.h"

namespace mpconvert {
namespace {

constexpr int kNoPower = 0xff;  // fp8e8m0's NaN
constexpr int64_t kGrain = 1 << 15;

// A format of sign, exponent and fraction, derived from the table of types.
struct Layout {
  explicit Layout(DType dtype)
      : type(info(dtype)),
        sign(1 << (type.bits - 1)),
        fraction_bits(type.precision_bits - 1),
        least_exponent(std::ilogb(type.smallest_normal)),
        has_one_zero(dtype == DType::fp8e4m3fnuz || dtype == DType::fp8e5m2fnuz),
        has_infinity(dtype == DType::fp8e5m2),
        highest(magnitude_code(type.highest)) {}

  int magnitude_code(double magnitude) const {
    const int exponent = std::ilogb(std::max(magnitude, type.smallest_normal));
    return ((exponent - least_exponent) << fraction_bits) +
           static_cast<int>(std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent)));
  }

  // On the bits of fp32, with no branch, so that the loop vectorizes.
  void encode(const float* in, uint8_t* out, int64_t count, bool saturate) const {
    constexpr int32_t kFractionBits = 23, kExponent = 0x7f800000, kMagnitude = 0x7fffffff;
    const int32_t shift = kFractionBits - fraction_bits, sign_bit = sign, top = highest;
    const auto least = std::bit_cast<int32_t>(static_cast<float>(type.smallest_normal));
    const auto most = std::bit_cast<int32_t>(static_cast<float>(2 * type.highest));
    // Where the code of -0 stands for NaN, and where there is no NaN, that code it is.
    const int32_t nan = highest + 1 == sign ? sign : sign - 1;
    const int32_t overflow = saturate || type.bits < 8 ? highest : has_infinity ? highest + 1 : nan;
    const int32_t unsigned_code = has_one_zero ? 0 : -1;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const auto bits = std::bit_cast<int32_t>(in[i]);
      const int32_t given = bits & kMagnitude, magnitude = given < most ? given : most;
      const int32_t binade = (magnitude > least ? magnitude : least) & kExponent;
      // Adding a number whose last place is the format's step rounds to that step, ties to even.
      const int32_t anchor = binade + (shift << kFractionBits);
      const int32_t steps =
          std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(anchor)) - anchor;
      const int32_t finite = ((binade - least) >> shift) + steps, limited = finite > top ? overflow : finite;
      const int32_t code = given > kExponent ? nan : limited, negative = (bits >> 31) & sign_bit;
      out[i] = static_cast<uint8_t>(code | (code == unsigned_code ? 0 : negative));
    }
  }

  float decode(int code) const {
    const int magnitude = code & (sign - 1), steps = std::max(magnitude >> fraction_bits, 1) - 1;
    if (has_one_zero && code == sign) return NAN;
    float value =
        std::ldexp(static_cast<float>(magnitude - (steps << fraction_bits)), least_exponent + steps - fraction_bits);
    if (magnitude > highest) value = has_infinity && magnitude == highest + 1 ? INFINITY : NAN;
    return code & sign ? -value : value;
  }

  const DTypeInfo& type;
  int sign, fraction_bits, least_exponent;
  bool has_one_zero, has_infinity;
  int highest;  // the code of the greatest finite value
};

int encode_power(double value, MinifloatRounding rounding) {
  using enum MinifloatRounding::Power;
  if (std::isnan(value)) return kNoPower;
  int exponent = 0;
  const double significand = 2 * std::frexp(std::clamp(std::abs(value), 0x1p-130, 0x1p130), &exponent);
  const int code =
      exponent + 126 + (rounding.power == up ? significand > 1 : rounding.power == nearest && significand >= 1.5);
  const int clamped = std::clamp(code, 0, kNoPower - 1);
  return rounding.saturate || clamped == code ? clamped : kNoPower;
}

// The integer type that is stored as `format` is.
DType codes_of(DType format) { return info(format).bits == 8 ? DType::uint8 : DType::uint4; }

Tensor retyped(const Tensor& tensor, DType dtype) {
  const auto owner = std::make_shared<const Tensor>(tensor);
  return Tensor::view(dtype, tensor.shape(), {owner, owner->bytes()});
}

}  // namespace

void encode_minifloat(DType format, const float* in, uint8_t* out, int64_t count, bool saturate) {
  thread_local std::optional<Layout> layout;
  if (!layout || &layout->type != &info(format)) layout.emplace(format);
  layout->encode(in, out, count, saturate);
}

Tensor pack_minifloat(const Tensor& codes, DType format) { return retyped(cast(codes, codes_of(format)), format); }

Tensor encode_minifloat(const Tensor& tensor, DType format, MinifloatRounding rounding) {
  if (tensor.dtype() == format) return tensor;
  const Tensor wide = cast(tensor, DType::fp32);
  Tensor codes(DType::uint8, tensor.shape());
  parallel_for(wide.size(), kGrain, [&](int64_t begin, int64_t end) {
    const float* in = wide.data<float>();
    uint8_t* out = codes.mutable_data<uint8_t>();
    if (format != DType::fp8e8m0)
      return encode_minifloat(format, in + begin, out + begin, end - begin, rounding.saturate);
    for (int64_t i = begin; i < end; ++i) out[i] = encode_power(in[i], rounding);
  });
  return pack_minifloat(codes, format);
}

Tensor decode_minifloat(const Tensor& tensor) {
  const Layout layout(tensor.dtype());
  std::array<float, 256> values;
  for (int code = 0; code < 256; ++code) {
    values[code] = tensor.dtype() != DType::fp8e8m0 ? layout.decode(code)
                   : code == kNoPower               ? NAN
                                                    : std::ldexp(1.F, code - 127);
  }
  const Tensor codes = info(tensor.dtype()).bits == 8 ? tensor : cast(retyped(tensor, DType::uint4), DType::int8);
  Tensor wide(DType::fp32, tensor.shape());
  parallel_for(wide.size(), kGrain, [&](int64_t begin, int64_t end) {
    const auto* in = reinterpret_cast<const uint8_t*>(codes.bytes());
    float* out = wide.mutable_data<float>();
    for (int64_t i = begin; i < end; ++i) out[i] = values[in[i]];
  });
  return wide;
}

}  // namespace mpconvert
