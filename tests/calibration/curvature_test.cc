#include <gtest/gtest.h>

#include <cmath>

#include "calibration/cholesky.h"
#include "calibration/hessian.h"
#include "calibration/rows.h"
#include "core/random.h"

namespace mpconvert {
namespace {

float centered(Random& random) { return static_cast<float>(random.below(2001)) / 1000 - 1; }

TEST(Hessians, SolveRecoversALinearMapOfCorrelatedInputs) {
  constexpr int64_t kDepth = 75, kWidth = 100, kRows = 20000;
  Random random(1);
  std::vector<float> map(kDepth * kWidth), moments(map.size()), row(kDepth);
  for (float& entry : map) entry = centered(random);
  Hessian hessian(kDepth, kDepth);
  for (int64_t count = 0; count < kRows; ++count) {
    const float shared = centered(random);
    for (int64_t k = 0; k < kDepth; ++k) row[k] = (centered(random) + shared) * static_cast<float>(1 + k % 3);
    hessian.add(row.data());
    std::vector<float> result(kWidth);
    for (int64_t at = 0; at < kDepth * kWidth; ++at) result[at % kWidth] += row[at / kWidth] * map[at];
    for (int64_t at = 0; at < kDepth * kWidth; ++at) moments[at] += row[at / kWidth] * result[at % kWidth] / kRows;
  }
  hessian.factorize(0);
  hessian.solve(moments.data(), kWidth);
  for (size_t at = 0; at < map.size(); ++at) ASSERT_NEAR(moments[at], map[at], 0.01) << at;
}

TEST(Cholesky, FactorizesOrSaysThatItCannot) {
  std::vector<float> matrix{4, 2, 0, 10};
  ASSERT_TRUE(cholesky(matrix.data(), 2));
  EXPECT_EQ(matrix, (std::vector<float>{2, 1, 0, 3}));
  matrix = {1, 2, 0, 1};
  EXPECT_FALSE(cholesky(matrix.data(), 2));
}

TEST(FisherCotangents, PredictTheKlOfASmallChange) {
  constexpr int64_t kRows = 20000;
  const std::vector<float> logits{2, 0, -1, 1}, change{0.02F, -0.05F, 0.1F, 0};
  std::vector<float> rows, changed = logits;
  for (int64_t row = 0; row < kRows; ++row) rows.insert(rows.end(), logits.begin(), logits.end());
  for (size_t at = 0; at < changed.size(); ++at) changed[at] += change[at];
  const Tensor dots = times(fisher_cotangent(Tensor::from({kRows, 4}, rows), 1), Tensor::from({4, 1}, change));
  const double kl = mean_kl(Tensor::from({1, 4}, logits), Tensor::from({1, 4}, changed));
  EXPECT_NEAR(row_energies(as_rows(dots, kRows))[0] / (2 * kRows), kl, 0.05 * kl);
}

}  // namespace
}  // namespace mpconvert
