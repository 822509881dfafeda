#include "data/stored_array.h"

#include <algorithm>

namespace mpconvert {

StoredArray StoredArray::holding(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(),
          [tensor](int64_t offset, int64_t count) { return tensor.part(offset, {count}); }};
}

StoredArray dense_array(const ByteSourcePtr& bytes, uint64_t start, DType dtype, Shape shape, bool big_endian) {
  const size_t width = storage_bytes(dtype, 1);
  // A stack may hold more elements than a tensor, but each of its samples may not.
  const int64_t rows = shape.empty() ? 1 : shape[0];
  const uint64_t row_bytes = width * element_count(std::span(shape).subspan(shape.empty() ? 0 : 1));
  const uint64_t present = bytes->size() - std::min(start, bytes->size());
  if (rows < 0 || rows > kMaxElements) throw InputError("shape ", shape, " is impossible");
  if (row_bytes && static_cast<uint64_t>(rows) > present / row_bytes) {
    throw InputError("it is cut off: ", counted(present, "byte"), " are too few for ", dtype, shape,
                     "; save or copy it again");
  }
  const auto read = [=](int64_t offset, int64_t count) {
    if (count * width > kMaxSampleBytes) {
      throw InputError("a sample of ", byte_count(count * width), " exceeds the limit of ",
                       byte_count(kMaxSampleBytes));
    }
    Tensor tensor(dtype, {count});
    std::byte* out = tensor.mutable_bytes();
    bytes->read(start + offset * width, tensor.byte_size(), out);
    if (big_endian) {
      for (int64_t i = 0; i < count; ++i) std::reverse(out + i * width, out + (i + 1) * width);
    }
    if (dtype == DType::boolean) {
      for (int64_t i = 0; i < count; ++i) out[i] = static_cast<std::byte>(out[i] != std::byte{0});
    }
    return tensor;
  };
  return {dtype, std::move(shape), read};
}

}  // namespace mpconvert
