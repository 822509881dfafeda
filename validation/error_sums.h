// The sums that all error figures come from.
#pragma once

#include <cstdint>

#include "validation/results.h"

namespace mpconvert {

// Sums of squares: of the original's values, and of the differences from them.
struct Power {
  double signal = 0, noise = 0;

  void add(const Power& other) { signal += other.signal, noise += other.noise; }
  double sqnr_db() const;
};

struct ErrorSums {
  Power power;
  double actual_squares = 0;
  double expected_sum = 0, error_sum = 0;
  double max_error = 0, max_expected = 0;
  uint64_t count = 0;  // of the elements in all of the above
  // Masks such as -1e9 would drown the other values, so they are summed apart.
  Power masks;
  double max_mask_error = 0;
  uint64_t lost_masks = 0;  // masks and infinities that no longer are large and of the same sign
  uint64_t non_finite = 0, original_non_finite = 0;

  void add(const ErrorSums& other);
  ErrorFigures figures() const;
};

// Compares `expected` with `actual` times `scale`. The result does not depend on the number of threads.
ErrorSums sum_errors(const float* expected, const float* actual, int64_t count, double scale = 1);

}  // namespace mpconvert
