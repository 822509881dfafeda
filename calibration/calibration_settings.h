#pragma once

#include <cstdint>

namespace mpconvert {

enum class CalibrationMethod : uint8_t { automatic, naive, entropy, percentile, mse, none };

struct Range {
  float min = 0, max = 0;
};

}  // namespace mpconvert
