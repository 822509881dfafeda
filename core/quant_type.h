// How a weight is stored as codes and scales.
#pragma once

#include "core/number_format.h"

namespace mpconvert {

struct QuantType {
  static constexpr int64_t kPerChannel = 0, kPerTensor = -1;

  DType storage = DType::int8;  // of the codes, as a kernel reads them
  int64_t block = kPerChannel;  // the weights of a channel that share a scale, or one of the two above
  bool zero_points = false;
  DType scale_dtype = DType::fp32;  // the float type in which every scale is exact
  // If set, block scales are stored as codes of this type: multiples of a unit for the tensor or, if packed, the
  // channel.
  DType scale_codes = format_of(storage).block_scale;
  int bits = info(storage).bits;  // of each code in the file

  // The form of MatMulNBits. Each block's scale is signed, which puts its peak on the side that has one more code.
  static QuantType packed(int bits, int64_t block) {
    return {.storage = bits <= 4 ? DType::int4 : DType::int8, .block = block, .scale_codes = DType::int8, .bits = bits};
  }

  bool is_packed() const { return scale_codes == DType::int8; }
  bool has_blocks() const { return block > 0; }
  // The storage type's format, narrowed to the codes that are used.
  NumberFormat codes() const;
  // Of a matrix in the file, with its scales and zero points.
  double bytes(int64_t channels, int64_t columns) const;
  bool operator==(const QuantType&) const = default;
};

}  // namespace mpconvert
