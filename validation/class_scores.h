#pragma once

#include "validation/output_errors.h"

namespace mpconvert {

// Adds what is measured row by row along the class axis: centred power, KL divergence, agreement and accuracy.
// Both tensors are fp32 and of one shape.
void compare_class_scores(const OutputRole& role, const Tensor& expected, const Tensor& actual,
                          const std::vector<int64_t>& labels, OutputErrors& errors);

}  // namespace mpconvert
