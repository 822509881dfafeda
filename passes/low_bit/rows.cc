#include "passes/low_bit/rows.h"

#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/parallel.h"
#include "kernels/gemm.h"
#include "kernels/vector_math.h"

namespace mpconvert {

Tensor rows_of(const Frame& frame, const Value& value, int64_t width) {
  const Tensor tensor = cast(frame.live.at(value.name).tensor, DType::fp32);
  return tensor.reshaped({tensor.size() / width, width});
}

Tensor by_channel(const Tensor& weights, const WeightMatrix& matrix) {
  const Tensor floats = cast(weights, DType::fp32);
  return matrix.outer == 1 ? floats.reshaped({matrix.channels, matrix.columns()}) : transpose(floats, {1, 0});
}

Tensor times(const Tensor& a, const Tensor& b, bool transpose_b) {
  constexpr int64_t kRowsOfPair = 768;  // strips come in pairs, for two cores
  const int64_t m = a.dim(0), k = a.dim(1), n = b.dim(transpose_b ? 0 : 1);
  const int64_t strips = 2 * ((m + kRowsOfPair - 1) / kRowsOfPair);
  Tensor result(DType::fp32, {m, n});
  parallel_tasks(strips, [&](int64_t strip) {
    const int64_t begin = m * strip / strips, end = m * (strip + 1) / strips;
    gemm(false, transpose_b, end - begin, n, k, 1, a.data<float>() + begin * k, b.data<float>(), 0,
         result.mutable_data<float>() + begin * n);
  });
  return result;
}

void add_to(Tensor& sum, const Tensor& term, float factor) {
  const float* next = term.reshaped(sum.shape()).data<float>();
  for (float& element : sum.mutable_values<float>()) element += factor * *next++;
}

Tensor difference(const Tensor& a, const Tensor& b) {
  Tensor result(DType::fp32, a.shape());
  apply_vector_op(VectorOp::subtract, a.data<float>(), b.reshaped(a.shape()).data<float>(), 0, 0,
                  result.mutable_data<float>(), a.size());
  return result;
}

std::vector<float> row_energies(const Tensor& rows) {
  const int64_t width = rows.dim(1);
  std::vector<float> energies(rows.dim(0));
  const float* row = rows.data<float>();
  for (float& energy : energies) {
    dot_rows(row, row, width, &energy, 1);
    row += width;
  }
  return energies;
}

float median(std::vector<float> values) {
  std::ranges::replace_if(values, [](float value) { return std::isnan(value); }, INFINITY);
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace mpconvert
