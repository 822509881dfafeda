// Tensors of strings. An element is a 64-bit key into a table of the whole process, so operators that move or compare
// elements need no case for strings. Equal strings have equal keys in every run, and the empty string has the key 0.
#pragma once

#include "core/tensor.h"

namespace mpconvert {

// An InputError unless there is a string for each element of `shape`.
Tensor string_tensor(Shape shape, std::span<const std::string> strings);
// In row-major order. An InputError if the tensor holds no strings.
std::vector<std::string> to_strings(const Tensor& tensor);

}  // namespace mpconvert
