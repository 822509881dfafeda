#include "kernels/broadcast.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/error.h"
#include "core/parallel.h"

namespace mpconvert {
namespace {

template <class Word>
void fill_words(std::byte* out, const std::byte* element, int64_t count) {
  Word word;
  std::memcpy(&word, element, sizeof word);
  constexpr int64_t kBlock = 16;  // a fixed count, which the compiler turns into vector stores
  auto* words = reinterpret_cast<Word*>(out);
  for (; count >= kBlock; count -= kBlock, words += kBlock) {
    for (int64_t i = 0; i < kBlock; ++i) words[i] = word;
  }
  std::fill_n(words, count, word);
}

void fill(std::byte* out, const std::byte* element, size_t width, int64_t count) {
  switch (width) {
    case 1:
      return fill_words<uint8_t>(out, element, count);
    case 2:
      return fill_words<uint16_t>(out, element, count);
    case 4:
      return fill_words<uint32_t>(out, element, count);
    default:
      return fill_words<uint64_t>(out, element, count);
  }
}

}  // namespace

Shape broadcast_shapes(const Shape& left, const Shape& right) {
  const Shape& shorter = left.size() < right.size() ? left : right;
  Shape result = left.size() < right.size() ? right : left;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[result.size() - shorter.size() + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != size) throw InputError("can't broadcast ", left, " with ", right);
  }
  return result;
}

Shape broadcast_strides(const Shape& shape, const Shape& target) {
  if (shape.size() > target.size()) throw InputError("can't broadcast ", shape, " to ", target);
  Shape strides(target.size(), 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    if (size == 1) continue;
    if (size != target[target.size() - back]) throw InputError("can't broadcast ", shape, " to ", target);
    strides[target.size() - back] = stride;
    stride *= size;
  }
  return strides;
}

Tensor broadcast_to(const Tensor& tensor, const Shape& target) {
  broadcast_strides(tensor.shape(), target);
  if (element_count(target) == tensor.size()) return tensor.reshaped(target);
  Tensor result(tensor.dtype(), target);
  parallel_for(result.size(), kElementGrain, [&](int64_t begin, int64_t end) {
    TileReader reader(tensor, target);
    for (int64_t at = begin; at < end; at += kTile) {
      const int64_t count = std::min(kTile, end - at);
      std::memcpy(result.mutable_bytes() + storage_bytes(result.dtype(), at), reader.read(at, count),
                  storage_bytes(result.dtype(), count));
    }
  });
  return result;
}

TileReader::TileReader(const Tensor& tensor, const Shape& target)
    : data_(tensor.bytes()), width_(info(tensor.dtype()).bits / 8) {
  if (width_ == 0 || width_ > 8) throw_unsupported_dtype(tensor.dtype());
  const int64_t total = element_count(target);
  if (total == tensor.size() || total == 0) return;
  const Shape strides = broadcast_strides(tensor.shape(), target);
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (target[axis] == 1) continue;
    if (!sizes_.empty() && strides_.back() == strides[axis] * target[axis]) {
      sizes_.back() *= target[axis];
      strides_.back() = strides[axis];
    } else {
      sizes_.push_back(target[axis]);
      strides_.push_back(strides[axis]);
    }
  }
  const bool periodic = strides_[0] == 0 && sizes_.size() <= 2 && tensor.size() <= 4 * kTile;
  const int64_t capacity = std::min(total, kTile + (periodic ? tensor.size() : 0));
  buffer_ = allocate_buffer(capacity * width_);
  if (periodic) {
    expand(0, capacity);
    period_ = tensor.size();
  }
}

const std::byte* TileReader::read(int64_t begin, int64_t count) {
  if (sizes_.empty()) return data_ + begin * width_;
  if (!period_) expand(begin, count);
  return static_cast<const std::byte*>(buffer_.get()) + (period_ ? begin % period_ * width_ : 0);
}

void TileReader::expand(int64_t begin, int64_t count) {
  auto* out = static_cast<std::byte*>(buffer_.get());
  const int64_t row_size = sizes_.back();
  int64_t row = begin / row_size, column = begin % row_size;
  for (; count > 0; ++row, column = 0) {
    int64_t offset = column * strides_.back(), rest = row;
    for (size_t axis = sizes_.size() - 1; axis-- > 0; rest /= sizes_[axis])
      offset += rest % sizes_[axis] * strides_[axis];
    const int64_t run = std::min(count, row_size - column);
    if (strides_.back() == 0) {
      fill(out, data_ + offset * width_, width_, run);
    } else {
      std::memcpy(out, data_ + offset * width_, run * width_);
    }
    out += run * width_;
    count -= run;
  }
}

}  // namespace mpconvert
