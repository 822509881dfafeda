#pragma once

#include <cstdint>

namespace mpconvert {

// Turns the upper triangle of a symmetric row-major matrix into U, where the matrix is UᵀU. False, with the matrix
// ruined, if it is not positive definite in fp32.
bool cholesky(float* matrix, int64_t size);

}  // namespace mpconvert
