// Projects the difference of two tensors on several gradients, in one pass over it.
#pragma once

#include <vector>

#include "core/tensor.h"

namespace mpconvert {

// g·δ and Σ(gᵢδᵢ)².
struct Dot {
  double sum = 0, squares = 0;
};

// Adds to the dot of each gradient that is not null, with δ = found − exact in fp32. Differences that are not finite,
// and those where `exact` is at most `lowest`, count as 0. The result does not depend on the number of threads.
void add_dots(const Tensor& exact, const Tensor& found, const std::vector<const float*>& gradients, float lowest,
              std::vector<Dot>& dots);

}  // namespace mpconvert
