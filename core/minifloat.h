// The 8-bit and 4-bit floats. Models that hold them can be run; nothing is converted to them.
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
// To fp32.
Tensor decode_minifloat(const Tensor& tensor);

}  // namespace mpconvert
