#include <gtest/gtest.h>

#include <algorithm>

#include "core/random.h"
#include "solver/min_cut.h"
#include "solver/solve.h"

namespace mpconvert {
namespace {

// Sites whose errors and sizes differ by decades. Each further config has less error, and costs more.
CostTable random_table(Random& random, size_t sites, size_t channels, bool with_borders) {
  CostTable table{channels};
  for (size_t site = 0; site < sites; ++site) {
    std::vector<Cost>& configs = table.sites.emplace_back();
    const double size = std::exp(random.normal()), error = std::exp(2 * random.normal());
    Cost cost{.bytes = size, .seconds = size * random.uniform(), .in_integers = true};
    for (size_t channel = 0; channel < channels; ++channel) cost.errors.emplace_back(channel, error * random.uniform());
    for (size_t count = 2 + random.below(3); configs.size() < count; cost.in_integers = false) {
      configs.push_back(cost);
      for (auto& entry : cost.errors) entry.second *= configs.size() + 1 < count ? 0.5 * random.uniform() : 0;
      cost.coverage += size * random.uniform();
      cost.bytes += size * random.uniform();
      cost.seconds += size * (random.uniform() - 0.2);
    }
    if (with_borders && site > 0)
      table.borders.push_back({random.below(site), site, {.seconds = random.uniform() / 2}});
  }
  return table;
}

bool fits(const Prediction& plan, const CostLimits& limits) {
  return plan.worst_error() <= limits.error && plan.bytes <= limits.bytes && plan.seconds <= limits.seconds;
}

double least_price_by_brute_force(const CostTable& table, const CostLimits& limits, const CostPrices& prices) {
  double least = INFINITY;
  Assignment configs(table.sites.size());
  for (size_t site = 0; site < configs.size();) {
    if (const Prediction plan = predict(table, configs); fits(plan, limits))
      least = std::min(least, plan.price(prices));
    for (site = 0; site < configs.size() && ++configs[site] == table.sites[site].size(); ++site) configs[site] = 0;
  }
  return least;
}

TEST(Solver, IsWithinTwoPercentOfBruteForceForEveryMixOfLimitsAndObjectives) {
  const CostPrices objectives[] = {{.coverage = 1, .bytes = 0.4}, {.bytes = 1}, {.seconds = 1}, {.error = 1}};
  for (uint64_t seed = 0; seed < 320; ++seed) {
    Random random(seed);
    const CostTable table = random_table(random, 8, 1 + seed % 3, seed % 5 < 2);
    // The limits are those of some plan, so they can be met.
    Assignment some;
    for (const auto& configs : table.sites) some.push_back(random.below(configs.size()));
    const Prediction reachable = predict(table, some);
    const CostPrices& prices = objectives[seed % 4];
    CostLimits limits;
    if (prices.error == 0 || seed & 16) limits.error = 1.01 * reachable.worst_error();
    if (prices.error > 0 || seed & 4) limits.bytes = 1.01 * reachable.bytes;
    if (seed & 8) limits.seconds = reachable.seconds + 0.01 * std::abs(reachable.seconds);
    const Solution solution = solve(table, limits, prices);
    const double least = least_price_by_brute_force(table, limits, prices);
    EXPECT_TRUE(solution.is_feasible && fits(solution.best, limits)) << seed;
    EXPECT_LE(solution.best.price(prices), least + 0.02 * std::abs(least)) << seed;
  }
}

TEST(Solver, IsWithinTwoPercentOfDynamicProgrammingOnALargeTable) {
  Random random(1);
  CostTable table = random_table(random, 400, 1, false);
  constexpr size_t kLimit = 9000;
  std::vector<double> least(kLimit + 1, 0);  // the least error of the sites so far, within so many bytes
  for (std::vector<Cost>& configs : table.sites) {
    std::vector<double> next(kLimit + 1, INFINITY);
    for (Cost& cost : configs) {
      cost.bytes = std::round(10 * cost.bytes);
      for (auto bytes = static_cast<size_t>(cost.bytes); bytes <= kLimit; ++bytes)
        next[bytes] = std::min(next[bytes], least[bytes - static_cast<size_t>(cost.bytes)] + cost.errors[0].second);
    }
    least = next;
  }
  const Solution solution = solve(table, {.bytes = kLimit}, {.error = 1});
  ASSERT_GT(least[kLimit], 0);
  EXPECT_TRUE(solution.is_feasible);
  EXPECT_LE(solution.best.worst_error(), 1.02 * least[kLimit]);
}

TEST(Solver, ComesAsCloseAsItCanToALimitThatIsOutOfReach) {
  Random random(2);
  const CostTable table = random_table(random, 20, 1, false);
  const Solution solution = solve(table, {.bytes = 1}, {.error = 1});
  EXPECT_FALSE(solution.is_feasible);
  EXPECT_EQ(solution.best.configs, Assignment(20));
}

TEST(Solver, GivesAFrontierOnWhichLessErrorCostsMore) {
  Random random(3);
  const CostTable table = random_table(random, 30, 2, false);
  const Solution solution = solve(table, {.error = 5}, {.coverage = 1});
  const std::vector<Prediction> frontier = find_frontier(table, solution.best, 5, {.coverage = 1});
  ASSERT_GE(frontier.size(), 5U);
  EXPECT_EQ(std::ranges::count(frontier, solution.best.configs, &Prediction::configs), 1);
  EXPECT_TRUE(std::ranges::is_sorted(frontier, {}, &Prediction::worst_error));
  EXPECT_TRUE(std::ranges::is_sorted(frontier, std::greater(), &Prediction::coverage));
}

TEST(MinCut, FindsTheBestOfAllRegions) {
  constexpr size_t kItems = 8;
  Random random(2);
  for (int round = 0; round < 50; ++round) {
    std::vector<double> gains;
    std::vector<CutEdge> borders;
    for (size_t item = 0; item < kItems; ++item) {
      gains.push_back(random.normal());
      borders.push_back({item, random.below(kItems), random.uniform()});
    }
    const auto worth = [&](const std::vector<bool>& chosen) {
      double sum = 0;
      for (size_t item = 0; item < kItems; ++item) sum += chosen[item] ? gains[item] : 0;
      for (const CutEdge& border : borders) sum -= chosen[border.first] != chosen[border.second] ? border.cost : 0;
      return sum;
    };
    double best = 0;
    for (size_t bits = 0; bits < 1U << kItems; ++bits) {
      std::vector<bool> chosen;
      for (size_t item = 0; item < kItems; ++item) chosen.push_back((bits >> item & 1) != 0);
      best = std::max(best, worth(chosen));
    }
    EXPECT_NEAR(worth(best_region(gains, borders)), best, 1e-9);
  }
}

}  // namespace
}  // namespace mpconvert
