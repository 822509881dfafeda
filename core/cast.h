// Conversions between element types.
#pragma once

#include "core/tensor.h"

namespace mpconvert {

// As ONNX's Cast, among the C++ types, fp16, bf16 and the sub-byte integers. Shares the elements if the type is
// the same. Floats beyond an integer type's range saturate, and NaN gives 0.
Tensor cast(const Tensor& tensor, DType dtype);

std::vector<int64_t> to_integers(const Tensor& tensor);
std::vector<float> to_floats(const Tensor& tensor);
// The only element. An InputError if there are more or none.
int64_t to_integer(const Tensor& tensor);
double to_number(const Tensor& tensor);

}  // namespace mpconvert
