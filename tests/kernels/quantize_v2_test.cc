#include "kernels/quantize_v2.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/error.h"
#include "core/random.h"

namespace mpconvert {
namespace {

using Integers = std::vector<int64_t>;

// The documented formulas, one value at a time.
Integers reference(const std::vector<float>& values, DType out_type, float min, float max) {
  const double reach = std::max(std::fabs(min), std::fabs(max));
  Integers result;
  for (const float value : values) {
    if (out_type == DType::int8) {
      const float magnitude = std::min(std::fabs(value) * static_cast<float>(127 / reach) + 0.5F, 127.0F);
      result.push_back(static_cast<int64_t>(std::copysign(magnitude, value)));
    } else {
      const float level = (value - min) * static_cast<float>(255 / (static_cast<double>(max) - min)) + 0.5F;
      result.push_back(static_cast<int64_t>(std::clamp(level, 0.0F, 255.0F)));
    }
  }
  return result;
}

QuantizeV2Result quantize(const std::vector<float>& values, const QuantizeV2Settings& settings = {}) {
  return quantize_v2(Tensor::vector(values), settings);
}

TEST(QuantizeV2, MatchesTheScalarReference) {
  Random random(1);
  for (const int64_t size : {2, 15, 16, 17, 1025, 70001}) {
    std::vector<float> drawn(size);
    for (float& value : drawn) value = static_cast<float>(random.normal() * 3 + 1);
    for (const DType in_type : {DType::fp32, DType::fp16, DType::bf16}) {
      const Tensor input = cast(Tensor::vector(drawn), in_type);
      const std::vector<float> values = to_floats(input);
      const auto [min, max] = std::minmax_element(values.begin(), values.end());
      for (const DType out_type : {DType::int8, DType::uint8}) {
        EXPECT_EQ(to_integers(quantize_v2(input, {out_type}).values), reference(values, out_type, *min, *max));
        EXPECT_EQ(to_integers(quantize_v2(input, {out_type, -2, 5}).values), reference(values, out_type, -2, 5));
      }
    }
  }
}

TEST(QuantizeV2, RoundsTiesAwayFromZeroAndStopsAt127) {
  const auto result = quantize({0.5, 1.5, 2.5, -0.5, -2.5, -300, 300}, {DType::int8, -127, 100});
  EXPECT_EQ(to_integers(result.values), (Integers{1, 2, 3, -1, -3, -127, 127}));
  EXPECT_EQ(std::pair(result.min, result.max), std::pair(-127.0F, 127.0F));
}

TEST(QuantizeV2, AutoIsUint8OnlyForACalibratedRangeFromZeroUp) {
  EXPECT_EQ(quantize({1, 2}, {DType::undefined, 0, 2}).values.dtype(), DType::uint8);
  EXPECT_EQ(quantize({1, 2}, {DType::undefined, -1, 2}).values.dtype(), DType::int8);
  EXPECT_EQ(quantize({1, 2}).values.dtype(), DType::int8);
}

TEST(QuantizeV2, NonFiniteValuesSetNoRange) {
  const auto result = quantize({NAN, INFINITY, -INFINITY, -2, 1});
  EXPECT_EQ(to_integers(result.values), (Integers{0, 127, -127, -127, 64}));
  EXPECT_EQ(result.max, 2);
}

TEST(QuantizeV2, AnEmptyRangeGivesZeros) {
  EXPECT_EQ(to_integers(quantize({0, 0}).values), (Integers{0, 0}));
  EXPECT_EQ(to_integers(quantize({3, 3}, {DType::uint8}).values), (Integers{0, 0}));
  EXPECT_EQ(quantize({}).values.size(), 0);
}

TEST(QuantizeV2, PassesBytesThroughAndRefusesTheRest) {
  const Tensor bytes = Tensor::vector(std::vector<uint8_t>{0, 200});
  EXPECT_EQ(quantize_v2(bytes).values.bytes(), bytes.bytes());
  EXPECT_EQ(quantize_v2(bytes).max, 255);
  EXPECT_THROW(quantize_v2(Tensor::vector(Integers{1})), InputError);
  EXPECT_THROW(quantize({1}, {DType::int8, 2, 1}), InputError);
  EXPECT_THROW(quantize({1}, {DType::int32}), InputError);
}

}  // namespace
}  // namespace mpconvert
