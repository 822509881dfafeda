#pragma once

namespace mpconvert {

// Seconds on a clock that never goes back.
double now_seconds();

}  // namespace mpconvert
