#include "core/minifloat.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/cast.h"

namespace mpconvert {
namespace {

constexpr int kNoPower = 0xff;  // fp8e8m0's NaN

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

  int encode(double value, bool saturate) const {
    const int negative = std::signbit(value) ? sign : 0;
    // Where the code of -0 stands for NaN, and where there is no NaN, that code it is.
    const int nan = highest + 1 == sign ? sign : negative | (sign - 1);
    if (std::isnan(value)) return nan;
    const int code = magnitude_code(std::min(std::abs(value), 2 * type.highest));
    if (code <= highest) return code == 0 && has_one_zero ? 0 : negative | code;
    if (saturate || type.bits < 8) return negative | highest;
    return has_infinity ? negative | (highest + 1) : nan;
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
  return Tensor::copy_of(dtype, tensor.shape(), tensor.bytes(), tensor.byte_size());
}

}  // namespace

Tensor encode_minifloat(const Tensor& tensor, DType format, MinifloatRounding rounding) {
  if (tensor.dtype() == format) return tensor;
  const Layout layout(format);
  const Tensor wide = cast(tensor, DType::fp64);
  Tensor codes(DType::uint8, tensor.shape());
  std::transform(
      wide.data<double>(), wide.data<double>() + wide.size(), codes.mutable_data<uint8_t>(), [&](double value) {
        return format == DType::fp8e8m0 ? encode_power(value, rounding) : layout.encode(value, rounding.saturate);
      });
  return retyped(cast(codes, codes_of(format)), format);
}

Tensor decode_minifloat(const Tensor& tensor) {
  const Layout layout(tensor.dtype());
  std::array<float, 256> values;
  for (int code = 0; code < 256; ++code) {
    values[code] = tensor.dtype() != DType::fp8e8m0 ? layout.decode(code)
                   : code == kNoPower               ? NAN
                                                    : std::ldexp(1.F, code - 127);
  }
  const Tensor codes = cast(retyped(tensor, codes_of(tensor.dtype())), DType::uint8);
  Tensor wide(DType::fp32, tensor.shape());
  std::transform(codes.data<uint8_t>(), codes.data<uint8_t>() + codes.size(), wide.mutable_data<float>(),
                 [&](uint8_t code) { return values[code]; });
  return wide;
}

}  // namespace mpconvert
