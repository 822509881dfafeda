// The 8-bit and 4-bit floats.
#pragma once

#include "core/tensor.h"

namespace mpconvert {

inline bool is_minifloat(DType dtype) { return is_float(dtype) && info(dtype).bits <= 8; }

// The attributes of ONNX's Cast.
struct MinifloatRounding {
  enum class Power : uint8_t { up, down, nearest };
  bool saturate = true;     // otherwise, overflow gives infinity if the format has it, or else NaN
  Power power = Power::up;  // for fp8e8m0; the others round to nearest, ties to even
};

// From any type that cast() takes.
Tensor encode_minifloat(const Tensor& tensor, DType format, MinifloatRounding rounding = {});
// On one thread, to one code in each byte. Not for fp8e8m0.
void encode_minifloat(DType format, const float* in, uint8_t* out, int64_t count, bool saturate = true);
// A tensor of `format` from such bytes, given as uint8.
Tensor pack_minifloat(const Tensor& codes, DType format);
// To fp32.
Tensor decode_minifloat(const Tensor& tensor);

}  // namespace mpconvert
