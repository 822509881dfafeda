#include "passes/int8/grid.h"

#include <algorithm>
#include <cmath>

#include "passes/int8/weight_codes.h"

namespace mpconvert {

DType activation_dtype(const PassSettings& settings) {
  const bool symmetric =
      target_profile(settings.target).symmetric_only || settings.int8.out_type == Int8Settings::OutType::int8;
  return symmetric ? DType::int8 : DType::uint8;
}

QuantizationGrid activation_levels(const PassSettings& settings) {
  return activation_dtype(settings) == DType::int8 ? QuantizationGrid{true, 255} : QuantizationGrid{false, 256};
}

Grid static_grid(Range range, DType float_dtype, const PassSettings& settings) {
  constexpr float kLeastScale = 1e-15F;  // times the least weight scale, it is still a normal number
  Grid grid{.dtype = activation_dtype(settings), .range = {std::min(range.min, 0.F), std::max(range.max, 0.F)}};
  const auto [low, high] = grid.range;
  float scale = grid.dtype == DType::int8 ? std::max(-low, high) / 127
                                          : static_cast<float>((static_cast<double>(high) - low) / 255);
  // A Clip can be left to the quantizer only if the last code does not overshoot its bound.
  if (grid.dtype == DType::uint8 && low == 0 && scale * 255 > high) scale = std::nextafter(scale, 0.F);
  grid.scale = representable_scale(std::max(scale, kLeastScale), float_dtype);
  if (grid.dtype == DType::uint8)
    grid.zero_point = static_cast<int>(std::min(std::nearbyint(-low / grid.scale), 255.F));
  return grid;
}

std::optional<Grid> planned_grid(const Value& value, const PrecisionPlan& plan, const PassSettings& settings,
                                 int64_t opset) {
  const auto found = plan.ranges.find(value.origin_name());
  if (found == plan.ranges.end() || !is_compute_float(value.dtype())) return std::nullopt;
  if (opset < (is_half(value.dtype()) ? kHalfQuantizeOpset : kQuantizeOpset)) return std::nullopt;
  if (found->second.method == CalibrationMethod::none) return Grid{.dtype = activation_dtype(settings)};
  const Range range = found->second.range;
  return static_grid({range.min * value.scale, range.max * value.scale}, value.dtype(), settings);
}

}  // namespace mpconvert
