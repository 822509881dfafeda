#include "core/quant_type.h"

namespace mpconvert {

NumberFormat QuantType::codes() const {
  NumberFormat format = format_of(storage);
  if (is_packed()) {
    format.lowest = -static_cast<float>(1 << (bits - 1));
    format.highest = -1 - format.lowest;
  }
  return format;
}

double QuantType::bytes(int64_t channels, int64_t columns) const {
  const int64_t scales = block == kPerTensor ? 1 : channels * (has_blocks() ? (columns - 1) / block + 1 : 1);
  size_t sum = (channels * columns * bits + 7) / 8;
  sum += storage_bytes(scale_codes == DType::undefined ? scale_dtype : scale_codes, scales);
  if (zero_points) sum += storage_bytes(storage, scales);
  if (is_packed()) sum += storage_bytes(DType::bf16, channels);
  return static_cast<double>(sum);
}

}  // namespace mpconvert
