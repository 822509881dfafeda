#pragma once

#include "core/tensor.h"

namespace mpconvert {

// Adds along the given axes, which are distinct and not negative. They stay, with length 1.
Tensor sum_over(const Tensor& tensor, const std::vector<int64_t>& axes);

}  // namespace mpconvert
