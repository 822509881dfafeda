// The 8-bit and 4-bit floats, against the definition: the nearest value, and on a tie the even code.
#include "core/minifloat.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "core/cast.h"
#include "core/random.h"
#include "kernels/quantized/quantize_linear.h"

namespace mpconvert {
namespace {

constexpr DType kFormats[] = {DType::fp8e4m3fn, DType::fp8e4m3fnuz, DType::fp8e5m2, DType::fp8e5m2fnuz, DType::fp4e2m1};

// In the order of their codes.
std::vector<float> finite_magnitudes(DType format) {
  std::vector<uint8_t> codes(1 << (info(format).bits - 1));
  std::iota(codes.begin(), codes.end(), 0);
  std::vector<float> values = to_floats(pack_minifloat(Tensor::vector(codes), format));
  std::erase_if(values, [](float value) { return !std::isfinite(value); });
  return values;
}

std::vector<float> rounded(const std::vector<float>& values, DType format) {
  return to_floats(cast(Tensor::vector(values), format));
}

TEST(Minifloat, RoundsToNearestWithTiesToEven) {
  for (const DType format : kFormats) {
    const std::vector<float> grid = finite_magnitudes(format);
    ASSERT_EQ(grid.back(), info(format).highest);
    std::vector<float> given = {1e30F, -INFINITY, 1e-40F}, expected = {grid.back(), -grid.back(), 0};
    for (size_t i = 0; i + 1 < grid.size(); ++i) {
      const float low = grid[i], high = grid[i + 1], tie = (low + high) / 2;
      for (const float sign : {1.F, -1.F}) {
        given.insert(given.end(),
                     {sign * low, sign * std::nextafter(tie, low), sign * tie, sign * std::nextafter(tie, high)});
        expected.insert(expected.end(), {sign * low, sign * low, sign * (i % 2 ? high : low), sign * high});
      }
    }
    EXPECT_EQ(rounded(given, format), expected) << info(format).name;
  }
}

TEST(Minifloat, OverflowsOnlyIfAsked) {
  const auto overflowed = [](DType format) {
    return to_number(encode_minifloat(Tensor::scalar(-1e9F), format, {false}));
  };
  EXPECT_TRUE(std::isnan(overflowed(DType::fp8e4m3fn)));
  EXPECT_EQ(overflowed(DType::fp8e5m2), -INFINITY);
  EXPECT_TRUE(std::isnan(rounded({NAN}, DType::fp8e4m3fn)[0]));
}

TEST(QuantizeLinear, EveryCodeTypeMatchesTheScalarFormulaOnEveryInputType) {
  Random random(2);
  const Shape shape = {3, 1500};
  const Granularity blocks = {1, 16};
  Tensor drawn(DType::fp32, shape), drawn_scales(DType::fp32, {3, 94});
  for (float& value : drawn.mutable_values<float>()) value = static_cast<float>(random.uniform() * 8 - 4);
  for (float& value : drawn_scales.mutable_values<float>())
    value = static_cast<float>(std::exp2(-14 * random.uniform()));
  for (const DType precision : {DType::fp32, DType::fp16, DType::bf16}) {
    const Tensor x = cast(drawn, precision), scales = cast(drawn_scales, precision);
    std::vector<float> quotients = to_floats(x);
    const std::vector<float> divisors = to_floats(scales);
    for (size_t i = 0; i < quotients.size(); ++i) quotients[i] /= divisors[i / 1500 * 94 + i % 1500 / 16];
    quotients = rounded(quotients, precision);
    for (const DType codes :
         {DType::fp8e4m3fn, DType::fp4e2m1, DType::uint16, DType::int8, DType::int2, DType::uint2}) {
      std::vector<float> expected = is_float(codes) ? rounded(quotients, codes) : quotients;
      for (float& value : expected) {
        if (is_integer(codes))
          value =
              static_cast<float>(std::clamp<double>(std::nearbyint(value), info(codes).lowest, info(codes).highest));
      }
      const Quantizer quantizer = {codes, RoundingRule::quantize_linear, precision};
      EXPECT_EQ(to_floats(quantize(x, scales, nullptr, blocks, quantizer)), expected)
          << info(codes).name << ' ' << info(precision).name;
    }
  }
}

}  // namespace
}  // namespace mpconvert
