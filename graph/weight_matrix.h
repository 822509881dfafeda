#pragma once

#include "core/tensor.h"

namespace mpconvert {

// A weight seen as [outer, channels, inner], and so as a matrix: a row for each channel, of outer × inner columns.
struct WeightMatrix {
  int64_t outer = 1, channels = 1, inner = 1;
  int64_t depth = 1;   // the length of one sum; less than columns() for a stack of matrices or a grouped ConvTranspose
  int64_t taps = 1;    // kernel positions: column = input channel × taps + tap
  int64_t groups = 1;  // runs of channels that read the same inputs

  // With a channel for each index of the axes [first, last].
  static WeightMatrix along(const Shape& shape, int64_t first, int64_t last) {
    WeightMatrix matrix;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      (axis < first ? matrix.outer : axis <= last ? matrix.channels : matrix.inner) *= shape[axis];
    }
    matrix.depth = matrix.columns();
    return matrix;
  }

  int64_t columns() const { return outer * inner; }
  int64_t offset(int64_t channel, int64_t column) const {
    return (column / inner * channels + channel) * inner + column % inner;
  }

  // The layer's input and output channels, and those that an element connects.
  int64_t inputs() const { return groups * columns() / taps; }
  int64_t outputs() const { return columns() / depth * channels; }
  int64_t input_of(int64_t channel, int64_t column) const {
    return (channel / (channels / groups) * columns() + column) / taps;
  }
  int64_t output_of(int64_t channel, int64_t column) const { return column / depth * channels + channel; }

  auto operator<=>(const WeightMatrix&) const = default;
};

}  // namespace mpconvert
