// Room for values that the calibration samples were too few to show.
#pragma once

#include "calibration/statistics.h"

namespace mpconvert {

// The observed range, with each end moved out until clipping new samples is expected to cost no more than the coarser
// steps do. An end stays if it rests on many values, or if the values pile up against it as against a bound.
Range range_with_headroom(const TensorStatistics& statistics);

// About the factor by which that widens a range, if so many values were seen for each channel that reaches its ends.
double typical_headroom(double observations);

// A channel reaches an end of its tensor's range if it gets this near.
inline constexpr double kReachingShare = 0.7;

}  // namespace mpconvert
