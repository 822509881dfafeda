#include "passes/quantize/grid.h"

#include <cmath>

#include "core/cast.h"
#include "graph/traits.h"

namespace mpconvert {

QuantizationGrid activation_levels(const PassSettings& settings) {
  const NumberFormat* format = find_format(requested_scheme(settings).activations);
  return format && !format->is_affine() ? QuantizationGrid{true, 255} : QuantizationGrid{false, 256};
}

Grid static_grid(Range range, DType format, DType float_dtype) {
  constexpr float kLeastScale = 1e-15F;  // times the least weight scale, it is still a normal number
  const NumberFormat& row = format_of(format);
  Grid grid{.dtype = format, .range = {std::min(range.min, 0.F), std::max(range.max, 0.F)}};
  const auto [low, high] = grid.range;
  float scale = row.is_affine() ? static_cast<float>((static_cast<double>(high) - low) / row.highest)
                                : std::max(-low, high) / row.highest;
  if (row.block_scale != DType::undefined) scale /= format_of(row.block_scale).highest;
  // A Clip can be left to the quantizer only if the last code does not overshoot its bound.
  if (row.is_affine() && low == 0 && scale * row.highest > high) scale = std::nextafter(scale, 0.F);
  grid.scale = legal_scale(std::max(scale, kLeastScale), float_dtype);
  if (row.is_affine()) grid.zero_point = static_cast<int>(row.round(-low / grid.scale));
  return grid;
}

Grid constant_grid(const Weight& constant, DType format) {
  Range range;
  for (const float element : to_floats(constant.load())) {
    if (std::isfinite(element)) range = {std::min(range.min, element), std::max(range.max, element)};
  }
  return static_grid(range.min < range.max ? range : Range{0, 1}, format, constant.dtype());
}

std::optional<Grid> planned_grid(const Value& value, DType format, const Plan& plan) {
  const auto found = plan.ranges.find(value.origin_name());
  if (found == plan.ranges.end() || !is_compute_float(value.dtype())) return std::nullopt;
  if (found->second.method == CalibrationMethod::none)
    return Grid{.dtype = format, .by_row = plan.has_batch || found->second.by_row};
  const Range range = found->second.range;
  return static_grid({range.min * value.scale, range.max * value.scale}, format, value.dtype());
}

bool has_run_time_form(const Node& node, const Plan& plan, int64_t opset) {
  return !plan.has_batch || !has_trait(node, kConvolution) || opset >= kPerChannelOpset;
}

}  // namespace mpconvert
