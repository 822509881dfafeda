// The cosine between the two models' embeddings.
#pragma once

#include "validation/error_sums.h"
#include "validation/metrics.h"
#include "validation/metrics/tokens.h"

namespace mpconvert {

// Over the vectors along the last axis; a feature map counts as one. Padding and vectors of zeros have no direction.
inline Tally tally_cosine(const OutputPair& pair) {
  Tally tally;
  const Tensor &expected = pair.expected, &actual = pair.actual;
  if (expected.dtype() != DType::fp32 || expected.shape() != actual.shape() || expected.size() == 0) return tally;
  const int64_t width = expected.rank() == 0   ? 1
                        : expected.rank() <= 3 ? expected.dim(-1)
                                               : expected.size() / expected.dim(0);
  const std::vector<int64_t> mask = token_input(pair, "attention_mask");
  for (int64_t row = 0; row < expected.size() / width; ++row) {
    if (!mask.empty() && mask[row] == 0) continue;
    const ErrorSums sums = sum_errors(expected.data<float>() + row * width, actual.data<float>() + row * width, width);
    if (sums.power.signal > 0) tally.add(sums.actual_squares > 0 ? sums.figures().cosine : 0);
  }
  return tally;
}

}  // namespace mpconvert
