// Moving elements of any whole-byte type: what slicing, joining, gathering and padding have in common.
#pragma once

#include <span>

#include "core/axis_view.h"

namespace mpconvert {

// Elements for one thread, below which waking another costs more than it gains.
inline constexpr int64_t kElementsPerThread = 1 << 15;
// The grain for parallel_for over items of `elements` each.
inline int64_t grain_for(int64_t elements) { return kElementsPerThread / (elements + 1) + 1; }

// An UnsupportedError for sub-byte types.
int64_t element_bytes(const Tensor& tensor);

// Where a block of elements lies in a tensor. Both are in elements; strides may be zero or negative.
struct BlockLayout {
  int64_t offset;
  const Shape& strides;
};

// The caller has checked that the block lies inside both tensors, and that their types are the same.
void copy_block(const Shape& shape, const Tensor& from, BlockLayout source, Tensor& to, BlockLayout target);
// A block as a tensor of its own, which shares the elements if they are contiguous.
Tensor read_block(const Tensor& from, Shape shape, BlockLayout source);
// `length` positions of one axis, from `start`. An InputError if they are not all there.
Tensor narrow(const Tensor& tensor, size_t axis, int64_t start, int64_t length);
// The given positions of one axis, which the caller has checked.
Tensor take(const Tensor& tensor, size_t axis, std::span<const int64_t> positions);
Tensor concatenate(std::span<const Tensor* const> parts, int64_t axis);
// A tensor of copies of `element`'s only element.
Tensor filled(Shape shape, const Tensor& element);

// Steps a row-major position through `shape`, and returns false after the last.
bool next_position(Shape& position, const Shape& shape);

}  // namespace mpconvert
