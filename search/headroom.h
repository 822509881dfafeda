// Ways to make an int8 plan bear extremes that no sample showed. Ranges that the user set stay as they are.
#pragma once

#include "search/sites.h"

namespace mpconvert {

// Lets the layers that do the least work find their ranges at run time. Their tensors are small, so calibration saw
// the fewest values of them, and they cost little time. Absent if there is none, or the target can't.
std::optional<Plan> free_small_ranges(const Sites& sites);

// Widens the range of each value that can grow. Absent if there is none.
std::optional<Plan> widen_ranges(const Model& prepared, const PassSettings& settings, Plan plan);

}  // namespace mpconvert
