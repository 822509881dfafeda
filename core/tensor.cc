#include "core/tensor.h"

#include "core/buffer.h"
#include "core/error.h"

namespace mpconvert {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) throw InputError("shape ", Shape(shape.begin(), shape.end()), " has a negative dimension");
    empty |= size == 0;
    if (size != 0 && (__builtin_mul_overflow(count, size, &count) || count > kMaxElements)) {
      throw InputError("shape ", Shape(shape.begin(), shape.end()), " exceeds the limit of ", kMaxElements,
                       " elements");
    }
  }
  return empty ? 0 : count;
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype), writable_(true), size_(element_count(shape)), shape_(std::move(shape)) {
  if (info(dtype).bits == 0) throw_unsupported_dtype(dtype);
  data_ = allocate_buffer(byte_size());
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.mutable_bytes(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::view(DType dtype, Shape shape, std::shared_ptr<const void> data) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = std::const_pointer_cast<void>(std::move(data));
  return tensor;
}

Tensor Tensor::copy_of(DType dtype, Shape shape, const void* data, size_t bytes) {
  if (bytes != storage_bytes(dtype, element_count(shape))) {
    throw InputError(dtype, shape, " needs ", storage_bytes(dtype, element_count(shape)), " bytes, but has ", bytes);
  }
  Tensor tensor(dtype, std::move(shape));
  if (bytes) std::memcpy(tensor.mutable_bytes(), data, bytes);
  return tensor;
}

int64_t Tensor::dim(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) throw InputError("axis ", axis, " is out of range for ", *this);
  return shape_[axis < 0 ? axis + rank() : axis];
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) throw InputError("can't reshape ", *this, " to ", shape);
  return part(0, std::move(shape));
}

Tensor Tensor::part(int64_t offset, Shape shape) const {
  Tensor tensor;
  tensor.dtype_ = dtype_;
  tensor.writable_ = writable_;
  tensor.size_ = element_count(shape);
  if (offset < 0 || offset + tensor.size_ > size_ || offset * info(dtype_).bits % 8 != 0) {
    throw InputError(*this, " has no part ", shape, " at element ", offset);
  }
  tensor.shape_ = std::move(shape);
  tensor.data_ = {data_, static_cast<std::byte*>(data_.get()) + storage_bytes(dtype_, offset)};
  return tensor;
}

Tensor Tensor::clone() const { return copy_of(dtype_, shape_, bytes(), byte_size()); }

void Tensor::throw_wrong_dtype(DType expected) const { throw InputError("expected ", expected, ", found ", *this); }

void append_text(std::string& out, const Tensor& tensor) { out += cat(tensor.dtype(), tensor.shape()); }

}  // namespace mpconvert
