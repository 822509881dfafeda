// The integers that an activation is quantized to.
#pragma once

#include "calibration/methods.h"
#include "passes/plan.h"

namespace mpconvert {

struct Grid {
  DType dtype = DType::uint8;
  Range range;
  float scale = 0;  // 0 if the model finds the range at run time
  int zero_point = 0;

  bool is_static() const { return scale > 0; }
};

// int8 or uint8, by --out-type and the target.
DType activation_dtype(const PassSettings& settings);
QuantizationGrid activation_levels(const PassSettings& settings);

// The grid over `range` for a value of `float_dtype`, which is its scale's type too.
Grid static_grid(Range range, DType float_dtype, const PassSettings& settings);

// The plan's grid for a value of the rewritten graph. Absent if it has no range, or the opset can't quantize its type.
std::optional<Grid> planned_grid(const Value& value, const PrecisionPlan& plan, const PassSettings& settings,
                                 int64_t opset);

// The first opsets in which QuantizeLinear exists, has a dynamic form, takes a scale for each channel, and takes 16-bit
// floats.
inline constexpr int64_t kQuantizeOpset = 10, kDynamicQuantizeOpset = 11, kPerChannelOpset = 13,
                         kHalfQuantizeOpset = 19;

}  // namespace mpconvert
