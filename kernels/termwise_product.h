#pragma once

#include <cstdint>

namespace mpconvert {

// out[m, n] = a[m, k] * b[k, n] on fp16 values, as a shader computes it: each term and each running sum is rounded.
void multiply_term_by_term(int64_t m, int64_t n, int64_t k, const float* a, const float* b, float* out);

// One more term for each of `count` such sums: sums += a * b.
void add_rounded_terms(const float* a, const float* b, float* sums, int64_t count);

}  // namespace mpconvert
