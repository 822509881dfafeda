#include <gtest/gtest.h>

#include <cmath>

#include "calibration/hessian.h"
#include "core/random.h"
#include "passes/quantize/spend_bits.h"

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

std::vector<Offer> widths(double sensitivity) {
  return {{4, 4, sensitivity}, {5, 8, sensitivity / 4}, {6, 8, sensitivity / 16}, {8, 8, sensitivity / 256}};
}

TEST(SpendBits, FollowsWhicheverLimitBinds) {
  using Chosen = std::vector<size_t>;
  const std::vector offers{widths(1), widths(10)};
  EXPECT_EQ(spend_bits(offers, {7, INFINITY, 0}), (Chosen{0, 0}));
  EXPECT_EQ(spend_bits(offers, {11, INFINITY, 0}), (Chosen{1, 2}));
  EXPECT_EQ(spend_bits(offers, {12, 12, 0}), (Chosen{0, 3}));
  EXPECT_EQ(spend_bits(offers, {INFINITY, INFINITY, 4}), (Chosen{0, 1}));
}

TEST(SpendBits, NeverExceedsItsLimits) {
  Random random(2);
  for (int round = 0; round < 50; ++round) {
    std::vector<std::vector<Offer>> offers;
    while (offers.size() < 12) offers.push_back(widths(std::exp(4 * centered(random))));
    const Offer limits{static_cast<double>(48 + random.below(48)), static_cast<double>(48 + random.below(48)), 0};
    double stored = 0, loaded = 0;
    const std::vector<size_t> chosen = spend_bits(offers, limits);
    for (size_t matrix = 0; matrix < offers.size(); ++matrix) {
      stored += offers[matrix][chosen[matrix]].stored;
      loaded += offers[matrix][chosen[matrix]].loaded;
    }
    EXPECT_LE(stored, limits.stored);
    EXPECT_LE(loaded, limits.loaded);
  }
}

}  // namespace
}  // namespace mpconvert
