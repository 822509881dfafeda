// Where a sliding window lies, once the input's size is known.
#pragma once

#include "kernels/gemm.h"

namespace mpconvert {

// Every list has one entry for each spatial axis.
struct Geometry {
  Shape input, output, kernel, strides, dilations, pad_begin, pad_end;

  size_t rank() const { return input.size(); }
  // The length that the dilated kernel covers.
  int64_t reach(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
};

// Fills in the defaults and checks the lists. The output is left empty, and automatic padding is not applied.
Geometry unplaced_geometry(const Window& window, Shape input, Shape kernel);
// For convolutions and pools.
Geometry window_geometry(const Window& window, Shape input, Shape kernel, bool ceil_mode = false);
// For ConvTranspose, the geometry of the convolution that it is the transpose of: its `input` is the result.
// `extra` and `wanted` are the attributes output_padding and output_shape.
Geometry transposed_geometry(const Window& window, const Shape& sizes, Shape kernel, Shape extra, Shape wanted);
// Splits the total padding of an axis, the odd element going last if `upper`.
void split_padding(Geometry& geometry, size_t axis, int64_t total, bool upper);

// The axes of [N, ..., C] between the first and the last.
Shape spatial_axes(const Tensor& channels_last);
// [batch, spatial..., channels]
Shape image_shape(int64_t batch, const Shape& spatial, int64_t channels);

// The parts of one window that fall on the input. Quickest when windows are visited in order.
class Taps {
 public:
  // It borrows the geometry.
  Taps(const Geometry& geometry, int64_t channels) : geometry_(geometry), channels_(channels) {}
  // Moves to the output's pixel at this flat position.
  void move_to(int64_t output_pixel);

  std::vector<int64_t> offsets;    // of the pixels in a channels-last image
  std::vector<int64_t> positions;  // the matching flat positions in the kernel
  int64_t padded_count = 0;        // with those that fall on the padding

 private:
  const Geometry& geometry_;
  int64_t channels_;
  int64_t at_ = 0, slides_ = 0;  // the next `slides_` windows differ from this one by a shift alone
};

}  // namespace mpconvert
