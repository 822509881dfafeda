#include "core/compute_budget.h"

#include <gtest/gtest.h>

#include <cmath>

namespace mpconvert {
namespace {

TEST(ComputeBudget, AffordsWhatTheAllowancePaysForWithinTheBounds) {
  EXPECT_EQ(ComputeBudget::affordable(Task::pricing, 3e10, 2, 100), 33U);
  EXPECT_EQ(ComputeBudget::affordable(Task::pricing, 1e13, 2, 100), 2U);
  EXPECT_EQ(ComputeBudget::affordable(Task::pricing, 0, 2, 100), 100U);
  EXPECT_EQ(ComputeBudget::affordable(Task::pricing, 1e13, 8, 5), 5U);
}

TEST(ComputeBudget, WorkDoesNotDependOnTheDeadline) {
  const ComputeBudget spent(-1.0);
  EXPECT_EQ(ComputeBudget::affordable(Task::pricing, 3e10, 2, 100), 33U);
  EXPECT_EQ(ComputeBudget::affordable_in_time(Task::calibration, 1, 2, 100), 2U);
}

TEST(ComputeBudget, AnInnerDeadlineIsNeverLaterAndEndsWithItsScope) {
  EXPECT_FALSE(ComputeBudget::has_deadline());
  const ComputeBudget whole(1e9);
  {
    const auto none = ComputeBudget::reserving(2e9);
    const ComputeBudget inner(1e9);
    EXPECT_TRUE(ComputeBudget::is_out_of_time());
  }
  EXPECT_FALSE(ComputeBudget::is_out_of_time());
  const auto quarter = ComputeBudget::one_of(4);
  EXPECT_EQ(ComputeBudget::affordable_in_time(Task::calibration, 3e7, 1, 100), 3U);  // 0.4 of 2.5e8
}

TEST(ComputeBudget, ForecastsOnceThePaceIsKnown) {
  constexpr double kPace = 1e6;  // beside which this test takes no time
  const auto runs_left = [] { return std::lround(ComputeBudget::seconds_expected().value_or(-kPace) / kPace); };
  ComputeBudget::start_forecast(100);
  EXPECT_EQ(runs_left(), -1);
  ComputeBudget::set_pace(kPace);
  EXPECT_EQ(runs_left(), 100);
  ComputeBudget::extend_forecast(40);
  EXPECT_EQ(runs_left(), 140);
  ComputeBudget::start_forecast(0);
  EXPECT_EQ(runs_left(), -1);
}

}  // namespace
}  // namespace mpconvert
