// Activations and weights as fp32 matrices, with a row for each token or channel.
#pragma once

#include "graph/product.h"
#include "runtime/interpreter.h"

namespace mpconvert {

// A value that is live in the frame, as rows of `width`.
Tensor rows_of(const Frame& frame, const Value& value, int64_t width);
// Some channels of a rank-2 weight, as [count, columns].
Tensor channel_rows(const WeightOperand& weight, int64_t first, int64_t count);

// a · b, or a · bᵀ. The result does not depend on the number of threads.
Tensor times(const Tensor& a, const Tensor& b, bool transpose_b = false);
// sum += factor · term
void add_to(Tensor& sum, const Tensor& term, float factor = 1);
Tensor difference(const Tensor& a, const Tensor& b);

// The sum of squares of each row.
std::vector<float> row_energies(const Tensor& rows);
// The mean over the rows of KL(softmax(expected) ‖ softmax(actual)).
double mean_kl(const Tensor& expected, const Tensor& actual);
// Of at least one value. A decoder's first token has activations a thousand times the others', and would be the mean.
float median(std::vector<float> values);

}  // namespace mpconvert
