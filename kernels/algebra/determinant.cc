// Det.
#include <algorithm>
#include <cmath>

#include "kernels/arguments.h"

namespace mpconvert {
namespace {

// Gaussian elimination with partial pivoting, in place.
double eliminate(double* matrix, int64_t n) {
  double product = 1;
  for (int64_t column = 0; column < n && product != 0; ++column) {
    double *row = matrix + column * n, *pivot = row, *end = matrix + n * n;
    for (double* other = row + n; other < end; other += n) {
      if (std::abs(other[column]) > std::abs(pivot[column])) pivot = other;
    }
    if (pivot != row) {
      std::swap_ranges(row, row + n, pivot);
      product = -product;
    }
    product *= row[column];
    for (double* other = row + n; other < end && product != 0; other += n) {
      const double factor = other[column] / row[column];
      for (int64_t k = column; k < n; ++k) other[k] -= factor * row[k];
    }
  }
  return product;
}

Kernel determinant(Setup&) {
  return [](Call& call) {
    const Tensor& x = call.input(0);
    const int64_t n = x.dim(-1);
    if (x.dim(-2) != n) throw InputError(x, " does not hold square matrices");
    Tensor matrices = cast(x, DType::fp64).clone(), y(DType::fp64, Shape(x.shape().begin(), x.shape().end() - 2));
    for (int64_t i = 0; i < y.size(); ++i)
      y.mutable_data<double>()[i] = eliminate(matrices.mutable_data<double>() + i * n * n, n);
    call.set(0, cast(y, x.dtype()));
  };
}

constexpr Operator kDeterminantRows[] = {{"Det", determinant}};

}  // namespace

OperatorRows determinant_operators() { return kDeterminantRows; }

}  // namespace mpconvert
