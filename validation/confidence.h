// 95% confidence intervals. The sample is the unit: elements of one sample are not independent.
#pragma once

#include <optional>
#include <vector>

#include "validation/error_sums.h"

namespace mpconvert {

// One sample's part of a pooled mean: a total over `count` rows or elements.
struct Tally {
  double total = 0, count = 0;

  void add(double amount, double rows = 1) { total += amount, count += rows; }
};

// Absent if nothing was counted.
std::optional<double> pooled_mean(const std::vector<Tally>& samples);

// All are absent with fewer than two samples.
std::optional<Interval> mean_interval(const std::vector<Tally>& samples);
// For a mean of zeros and ones. Never of zero width, even if all agree.
std::optional<Interval> fraction_interval(const std::vector<Tally>& samples);
// From each sample's answers that got worse, less those that got better.
Answers count_answers(const std::vector<Tally>& samples);
// The fewest answers that, changing at the rate of these, show with 95% confidence that at most the part `limit` gets
// worse. Absent if no number would. The bound is Clopper and Pearson's, one-sided.
std::optional<double> answers_needed(const Answers& answers, double limit);

// Of the pooled SQNR, around `sqnr_db`.
std::optional<Interval> sqnr_interval(const std::vector<Power>& samples, double sqnr_db);

}  // namespace mpconvert
