// MXNet's quantize_v2, as its documentation defines it. ONNX's QuantizeLinear is the same kernel with another
// rounding rule.
#pragma once

#include <optional>

#include "core/tensor.h"

namespace mpconvert {

struct QuantizeV2Settings {
  // int8 or uint8. Undefined is "auto": uint8 if there is a calibrated range whose minimum is at least 0, else int8.
  DType out_type = DType::undefined;
  // Unless both are given, the range is that of the input's finite values.
  std::optional<float> min_calib_range, max_calib_range;
};

struct QuantizeV2Result {
  Tensor values;
  float min = 0, max = 0;  // what the lowest and the highest integer stand for
};

// With R = max(|min|, |max|):
//   int8:   x·127 / R, ties away from zero, within ±127
//   uint8:  (x − min)·255 / (max − min), ties up, within 0 to 255
// NaN gives 0, and so does every value if the range is empty. `input` is fp32, fp16 or bf16; int8 and uint8 pass
// through.
QuantizeV2Result quantize_v2(const Tensor& input, const QuantizeV2Settings& settings = {});

}  // namespace mpconvert
