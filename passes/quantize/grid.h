// The codes that an activation is quantized to.
#pragma once

#include "calibration/methods.h"
#include "passes/plan.h"

namespace mpconvert {

struct Grid {
  DType dtype = DType::undefined;
  Range range;
  // 0 if the model finds the range at run time. For a format with coded block scales, the scale of those.
  float scale = 0;
  int zero_point = 0;
  bool by_row = false;  // a range found at run time is each row's own; before a convolution, each sample's

  bool is_static() const { return scale > 0; }
  bool operator==(const Grid& other) const {
    return dtype == other.dtype && scale == other.scale && zero_point == other.zero_point;
  }
};

// What the calibration methods round to when they weigh clipping. Finer formats take the ranges of 8 bits.
QuantizationGrid activation_levels(const PassSettings& settings);

// The grid over `range` for a value of `float_dtype`, which is its scale's type too.
Grid static_grid(Range range, DType format, DType float_dtype = DType::fp32);
// The grid over a float constant's finite elements.
Grid constant_grid(const Weight& constant, DType format);
// The variance of rounding to it, for integers.
inline double rounding_noise(const Grid& grid) { return is_integer(grid.dtype) ? grid.scale * grid.scale / 12.0 : 0; }

// The plan's grid for a value of the prepared or the rewritten graph. Absent if it has no range.
std::optional<Grid> planned_grid(const Value& value, DType format, const Plan& plan);

// Whether the linear layer can find the ranges of its inputs at run time, as far as the opset goes.
bool has_run_time_form(const Node& node, const Plan& plan, int64_t opset);

// The first opsets in which QuantizeLinear exists, has a dynamic form, takes a scale for each channel, takes 16-bit
// floats, and has blocks.
inline constexpr int64_t kQuantizeOpset = 10, kDynamicQuantizeOpset = 11, kPerChannelOpset = 13,
                         kHalfQuantizeOpset = 19, kBlockOpset = 21;
// The first with BitwiseAnd, which unpacks codes.
inline constexpr int64_t kBitwiseOpset = 18;

}  // namespace mpconvert
