#include "solver/calibrate.h"

#include <gtest/gtest.h>

#include "solver/solve.h"

namespace mpconvert {
namespace {

// Each site errs by 1 on both channels, or by nothing at a price that grows with its index.
CostTable even_table(size_t sites) {
  CostTable table{.channels = 2};
  for (size_t site = 0; site < sites; ++site)
    table.sites.push_back({{.errors = {{0, 1}, {1, 1}}}, {.coverage = static_cast<double>(site + 1)}});
  return table;
}

TEST(Calibration, OfOnePlanRescalesItsChannelAlone) {
  CostTable table = even_table(4);
  calibrate_errors(table, 0, {{{0, 0, 0, 0}, 12}});
  EXPECT_EQ(predict(table, {1, 0, 0, 0}).errors, (std::vector<double>{9, 3}));
}

TEST(Calibration, BlamesTheSiteThatPlansDifferIn) {
  CostTable table = even_table(4);
  const std::vector<Observation> seen{{{0, 0, 0, 0}, 100}, {{1, 1, 0, 0}, 98}, {{0, 0, 1, 0}, 99}};
  for (int round = 0; round < 8; ++round) calibrate_errors(table, 0, seen);
  for (const Observation& each : seen) EXPECT_NEAR(predict(table, each.configs).errors[0], each.error, 2);
  EXPECT_EQ(solve(table, {.error = 20}, {.coverage = 1}).best.configs, (Assignment{0, 0, 0, 1}));
}

TEST(Calibration, BlamesNoSiteForWhatChanceExplains) {
  CostTable table = even_table(4);
  calibrate_errors(table, 0, {{{0, 0, 0, 0}, 4 / 1.25, 1.5}, {{1, 0, 0, 0}, 3 * 1.25, 1.5}});
  for (const std::vector<Cost>& costs : table.sites) EXPECT_NEAR(costs[0].errors[0].second, 1, 1e-9);
}

TEST(Calibration, PassesOverAnErrorOfZero) {
  CostTable table = even_table(2);
  calibrate_errors(table, 0, {{{0, 0}, 0}});
  EXPECT_EQ(predict(table, {0, 0}).errors[0], 2);
}

}  // namespace
}  // namespace mpconvert
