#include "kernels/arm/approximations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "core/half.h"
#include "core/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

float to_fp16(float x) { return round_to_half(DType::fp16, x); }

// With the coefficients from the constant one up, and every step in fp16.
float power_sum(float x, std::initializer_list<float> coefficients) {
  float sum = 0, power = 1;
  for (const float coefficient : coefficients) {
    sum = to_fp16(sum + to_fp16(coefficient) * power);
    power = to_fp16(power * x);
  }
  return sum;
}

// Formula 7.1.26 of Abramowitz and Stegun with a rational function for the exponential, in MLAS's coefficients.
float approximate_erf(float x) {
  constexpr float kSaturated = 4, kLargestExponent = 6;
  if (std::abs(x) >= kSaturated) return std::copysign(1.F, x);
  const float t = to_fp16(1 / power_sum(std::abs(x), {1, 0.328F}));
  const float square = std::min(to_fp16(x * x), kLargestExponent);
  const float decay =
      to_fp16(power_sum(square, {1.330F, -0.390F, 0.0288F}) * to_fp16(1 / power_sum(square, {1.338F, 0.848F, 0.467F})));
  const float magnitude = 1 - power_sum(t, {0, 0.2505F, -0.2881F, 1.4102F, -1.423F, 1.0547F}) * decay;
  return to_fp16(std::min(magnitude, 1.F)) * (x < 0 ? -1.F : 1.F);
}

float approximate_gelu(float x) {
  return to_fp16(x / 2) * to_fp16(1 + approximate_erf(to_fp16(x * to_fp16(std::numbers::sqrt2_v<float> / 2))));
}

template <float (*kFunction)(float)>
Tensor looked_up(const Tensor& x) {
  static const std::vector<float> table = [] {
    std::vector<float> results(size_t{1} << info(DType::fp16).bits);
    for (size_t bits = 0; bits < results.size(); ++bits)
      results[bits] = kFunction(decode_half(DType::fp16, static_cast<uint16_t>(bits)));
    return results;
  }();
  std::vector<uint16_t> codes(x.size());
  encode_half(DType::fp16, x.data<float>(), codes.data(), x.size());
  Tensor y(DType::fp32, x.shape());
  auto* out = y.mutable_data<float>();
  parallel_for(x.size(), kElementGrain, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) out[at] = table[codes[at]];
  });
  return y;
}

}  // namespace

Tensor rounded_by_rows(const Tensor& x) {
  constexpr float kSteps = 255;
  Tensor y = x.clone();
  const int64_t depth = x.size() == 0 ? 1 : x.dim(-1);
  const std::span<float> values = y.mutable_values<float>();
  parallel_for(x.size() / depth, grain_for(depth), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      const std::span<float> row = values.subspan(at * depth, depth);
      const auto [least, most] = std::ranges::minmax(row);
      const float low = std::min(least, 0.F), range = std::max(most, 0.F) - low;
      const float factor = range == 0 ? 1 : kSteps / range, zero = std::nearbyint(-low * factor);
      for (float& value : row)
        value = std::min(std::max(std::nearbyint(value * factor), -zero), kSteps - zero) / factor;
    }
  });
  return y;
}

Tensor truncated_to_bf16(const Tensor& scales) {
  Tensor result = scales.clone();
  for (float& scale : result.mutable_values<float>())
    scale = std::bit_cast<float>(std::bit_cast<uint32_t>(scale) & 0xFFFF0000U);
  return result;
}

Tensor erf_in_fp16(const Tensor& x) { return looked_up<approximate_erf>(x); }
Tensor gelu_in_fp16(const Tensor& x) { return looked_up<approximate_gelu>(x); }

}  // namespace mpconvert
