// NumPy's broadcasting.
#pragma once

#include "core/tensor.h"

namespace mpconvert {

// An InputError if the shapes don't fit.
Shape broadcast_shapes(const Shape& left, const Shape& right);
// The strides, in elements, that read a dense tensor of `shape` as one of `target`: 0 along repeated axes.
// An InputError if it can't be broadcast to `target`.
Shape broadcast_strides(const Shape& shape, const Shape& target);
// Shares the elements if none is repeated.
Tensor broadcast_to(const Tensor& tensor, const Shape& target);

// Element-wise kernels work on this many elements at a time, which stay in the CPU's first cache.
inline constexpr int64_t kTile = 1024;
// Fewer elements than this are not worth another thread.
inline constexpr int64_t kElementGrain = 1 << 14;

// Reads a tensor as if it had been broadcast, one tile at a time. For one thread; it borrows the tensor.
class TileReader {
 public:
  TileReader(const Tensor& tensor, const Shape& target);
  // At most kTile elements from flat position `begin` of the target, valid until the next call.
  const std::byte* read(int64_t begin, int64_t count);

 private:
  void expand(int64_t begin, int64_t count);

  const std::byte* data_;
  size_t width_;
  Shape sizes_, strides_;  // with neighbouring axes merged; empty if nothing is repeated
  int64_t period_ = 0;     // positive if `buffer_` holds the whole tensor several times over
  std::shared_ptr<void> buffer_;
};

}  // namespace mpconvert
