#include "kernels/error_dots.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/parallel.h"

namespace mpconvert {

void add_dots(const Tensor& exact, const Tensor& found, const std::vector<const float*>& gradients, float lowest,
              std::vector<Dot>& dots) {
  constexpr int64_t kBlock = 4096, kBlocksPerTask = 8;
  const int64_t blocks = (exact.size() + kBlock - 1) / kBlock;
  std::vector<Dot> parts(blocks * gradients.size());
  parallel_for(blocks, kBlocksPerTask, [&](int64_t begin, int64_t end) {
    std::array<float, kBlock> error{};
    for (int64_t block = begin; block < end; ++block) {
      const int64_t start = block * kBlock, count = std::min(kBlock, exact.size() - start);
      const float *wanted = exact.data<float>() + start, *given = found.data<float>() + start;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        const float difference = given[i] - wanted[i];
        error[i] = ((std::abs(difference) < INFINITY) & (wanted[i] > lowest)) ? difference : 0;
      }
      for (size_t at = 0; at < gradients.size(); ++at) {
        if (!gradients[at]) continue;
        const float* gradient = gradients[at] + start;
        float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares)
        for (int64_t i = 0; i < count; ++i) {
          const float term = gradient[i] * error[i];
          sum += term;
          squares += term * term;
        }
        if (std::isfinite(squares)) parts[(block * gradients.size()) + at] = {sum, squares};
      }
    }
  });
  for (size_t at = 0; at < parts.size(); ++at) {
    dots[at % dots.size()].sum += parts[at].sum;
    dots[at % dots.size()].squares += parts[at].squares;
  }
}

}  // namespace mpconvert
