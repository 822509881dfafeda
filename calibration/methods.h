// Methods that turn a tensor's statistics into the range to quantize it over.
#pragma once

#include <string>

#include "calibration/statistics.h"

namespace mpconvert {

// The integers that a range is mapped to.
struct QuantizationGrid {
  bool symmetric = false;  // ±R around zero, as int8; else affine, as uint8
  int levels = 256;        // 255 when symmetric; fewer for 7-bit activations
};

struct CalibratedRange {
  Range range;               // includes 0 and is never empty
  CalibrationMethod method;  // the one used; never automatic
  std::string note;          // set for constant and empty tensors
};

CalibratedRange choose_range(const TensorStatistics& statistics, CalibrationMethod method, QuantizationGrid grid,
                             double percentile = 99.99);

// The mean squared error of rounding and clipping the observed values to that range.
double quantization_error(const TensorStatistics& statistics, Range range, QuantizationGrid grid);

}  // namespace mpconvert
