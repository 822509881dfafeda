#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace mpconvert {

using Shape = std::vector<int64_t>;

// No tensor may have more elements. Shapes are checked against it before anything is allocated.
inline constexpr int64_t kMaxElements = int64_t{1} << 34;

// An InputError if a dimension is negative or the product exceeds kMaxElements.
int64_t element_count(std::span<const int64_t> shape);
// Row-major strides, in elements.
Shape strides_of(const Shape& shape);

// A cheap handle on dense, row-major elements. Copies share them, so only a tensor's maker writes to it.
class Tensor {
 public:
  Tensor() = default;
  // Allocates without initializing, aligned to 64 bytes.
  Tensor(DType dtype, Shape shape);
  static Tensor zeros(DType dtype, Shape shape);
  // Borrows read-only memory that `data` keeps alive.
  static Tensor view(DType dtype, Shape shape, std::shared_ptr<const void> data);

  template <class T>
  static Tensor from(Shape shape, const std::vector<T>& values) {
    return copy_of(dtype_of<T>(), std::move(shape), values.data(), values.size() * sizeof(T));
  }
  template <class T>
  static Tensor vector(const std::vector<T>& values) {
    return from({static_cast<int64_t>(values.size())}, values);
  }
  template <class T>
  static Tensor scalar(T value) {
    return copy_of(dtype_of<T>(), {}, &value, sizeof(T));
  }
  static Tensor copy_of(DType dtype, Shape shape, const void* data, size_t bytes);

  bool defined() const { return dtype_ != DType::undefined; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return static_cast<int64_t>(shape_.size()); }
  // Negative axes count from the end. An axis out of range is an InputError.
  int64_t dim(int64_t axis) const;
  int64_t size() const { return size_; }
  size_t byte_size() const { return storage_bytes(dtype_, size_); }

  const std::byte* bytes() const { return static_cast<const std::byte*>(data_.get()); }
  std::byte* mutable_bytes() { return static_cast<std::byte*>(data_.get()); }
  // An InputError unless T is the element type.
  template <class T>
  const T* data() const {
    if (dtype_ != dtype_of<T>()) throw_wrong_dtype(dtype_of<T>());
    return static_cast<const T*>(data_.get());
  }
  template <class T>
  T* mutable_data() {
    return const_cast<T*>(data<T>());
  }
  template <class T>
  std::span<const T> values() const {
    return {data<T>(), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    return {mutable_data<T>(), static_cast<size_t>(size_)};
  }

  // Shares the elements. An InputError if their number differs.
  Tensor reshaped(Shape shape) const;
  // Shares the run of elements that starts at `offset`.
  Tensor part(int64_t offset, Shape shape) const;
  Tensor clone() const;
  // Whether this handle alone owns the elements, so that writing to them can't be seen elsewhere.
  bool is_exclusive() const { return writable_ && data_.use_count() == 1; }

 private:
  [[noreturn]] void throw_wrong_dtype(DType expected) const;

  DType dtype_ = DType::undefined;
  bool writable_ = false;
  int64_t size_ = 0;
  Shape shape_;
  std::shared_ptr<void> data_;
};

// fp32[1, 3, 224, 224]
void append_text(std::string& out, const Tensor& tensor);

// One sample: a tensor for each graph input, by name.
using Feed = std::map<std::string, Tensor>;

}  // namespace mpconvert
