// The weight of a sample at some distance from the point that is wanted.
#pragma once

#include <algorithm>
#include <cmath>

namespace mpconvert {

inline float linear_weight(float distance) { return std::max(1 - std::abs(distance), 0.F); }

// Keys' cubic convolution, whose slope at distance 1 is `a`.
inline float cubic_weight(float distance, float a) {
  const float d = std::abs(distance);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? ((a * d - 5 * a) * d + 8 * a) * d - 4 * a : 0;
}

}  // namespace mpconvert
