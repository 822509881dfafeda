#include <gmock/gmock.h>

#include <cmath>

#include "core/random.h"
#include "search/channels.h"
#include "search/culprits.h"
#include "validation/metrics.h"

namespace mpconvert {
namespace {

using testing::ElementsAre;

Validation measured(double sqnr_db, std::optional<Interval> interval = {}) {
  Validation validation{.verdict = Verdict::pass, .outputs = {{"y", {sqnr_db}}}, .sample_count = 8};
  validation.checks = {find_metric("min_sqnr_db").check("y", 20, {sqnr_db, interval})};
  return validation;
}

double margin_db(const Validation& validation) {
  return 10 * std::log10(highest(Channels(validation).ratios(validation, {})) / worst_error_ratio(validation));
}

TEST(ErrorRatios, AreNoiseOverTheMostAllowed) {
  EXPECT_NEAR(worst_error_ratio(measured(30)), 0.1, 1e-9);
  EXPECT_NEAR(worst_error_ratio(measured(10)), 10, 1e-9);
  EXPECT_TRUE(lacks_margin(worst_error_ratio(measured(20.2))));
  EXPECT_FALSE(lacks_margin(worst_error_ratio(measured(20.6))));
}

TEST(ErrorRatios, TheMarginFollowsTheIntervalWithinBounds) {
  EXPECT_NEAR(margin_db(measured(25)), 1, 1e-9);
  EXPECT_NEAR(margin_db(measured(25, {{25, 25}})), 0.5, 1e-9);
  EXPECT_NEAR(margin_db(measured(25, {{23.5, 26.5}})), 1.5, 1e-9);
  EXPECT_NEAR(margin_db(measured(25, {{5, 45}})), 6, 1e-9);
}

TEST(ErrorRatios, EachPartOfAJoinedOutputIsAChannel) {
  Validation validation = measured(10);
  validation.outputs[0].parts = {{"boxes", {40}}, {"scores", {10}}};
  EXPECT_THAT(Channels(validation).noise(validation),
              ElementsAre(0, testing::DoubleNear(1e-4, 1e-9), testing::DoubleNear(0.1, 1e-9)));
}

TEST(Culprits, AreFoundExactlyInFewTrials) {
  Random random(1);
  for (int round = 0; round < 50; ++round) {
    const std::set<size_t> guilty{random.below(1000), random.below(1000), random.below(1000)};
    int trials = 0;
    const auto covers = [&](const std::vector<size_t>& items) {
      ++trials;
      return std::ranges::includes(std::set(items.begin(), items.end()), guilty);
    };
    EXPECT_THAT(find_culprits(1000, covers, 1000), testing::UnorderedElementsAreArray(guilty));
    EXPECT_LE(trials, 60);
    EXPECT_TRUE(covers(find_culprits(1000, covers, round)));
  }
}

}  // namespace
}  // namespace mpconvert
