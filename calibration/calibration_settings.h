#pragma once

#include <cstdint>

#include "core/range.h"

namespace mpconvert {

enum class CalibrationMethod : uint8_t { automatic, naive, entropy, percentile, mse, none };

}  // namespace mpconvert
