#pragma once

#include <vector>

#include "calibration/statistics.h"

namespace mpconvert {

// MXNet's entropy calibration. Of 8001 even bins over ±`largest`, it finds the edge T for which `levels` levels over
// ±T keep the distribution best, by KL divergence.
float entropy_threshold(const std::vector<HistogramBin>& histogram, float largest, int levels);

}  // namespace mpconvert
