// Range scaling: a region of values that would leave fp16's range is held times a power of two.
//
// A region is a set of values joined by homogeneous operators, such as a residual stream. Its factor enters through
// the weights that produce it and leaves through the weights or the normalization that read it.
#pragma once

#include <functional>
#include <limits>

#include "passes/half/planner.h"

namespace mpconvert {

// The exponents at which a tensor fits in fp16.
struct ExponentRange {
  static constexpr int kUnbounded = 1000;
  int low = -kUnbounded, high = kUnbounded;

  bool contains(int exponent) const { return low <= exponent && exponent <= high; }
};

// Fills in plan.scale_exponents. `room` gives a value's range, or a constant's.
void choose_scales(const HalfPlanner& planner, const HalfSettings& settings,
                   FunctionRef<ExponentRange(const Value&)> room);

// After validation saw an overflow: divides every region's factor by four. False if there is none to lower.
bool back_off_scales(Plan& plan);

}  // namespace mpconvert
