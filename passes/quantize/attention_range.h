#pragma once

#include "calibration/statistics.h"

namespace mpconvert {

// Attention averages its values, so on long samples its result is far smaller than on a short input, where it can reach
// the values' own range. Returns the factor by which `value` may so exceed what was observed: 1 unless it is such a
// result, of a Softmax whose length is not fixed.
float attention_headroom(const Value& value, const ModelStatistics& statistics);

}  // namespace mpconvert
