#pragma once

#include "calibration/statistics.h"

namespace mpconvert {

// What the search pays for each change. The defaults are in share of the multiply-adds.
struct Prices {
  double change = 0.001;  // for any, so that none is made without need
  double work = 1;        // for raising all products
  double bytes = 0.4;     // for growing the file by all of the original's weights
  // The part of a product's price for an integer kernel that the runtime may lose.
  double unfused_product = 0.125, unfused_convolution = 0.125;
  WorkTable gains;  // what each product gains by its first scheme; empty: its multiply-adds
};

// Only bytes count. The factor keeps one small matrix above the least price of a step.
inline Prices size_prices() { return {.work = 0, .bytes = 1000}; }

}  // namespace mpconvert
