#pragma once

#include "passes/plan.h"

namespace mpconvert {

// Gives the calibrated int8 ranges more room for extremes that no sample showed. Ranges that the user set, and those
// of values that can't grow, stay. False if there is none to widen.
bool widen_ranges(const Model& prepared, const PassSettings& settings, PrecisionPlan& plan);

}  // namespace mpconvert
