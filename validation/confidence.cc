#include "validation/confidence.h"

#include <algorithm>
#include <cmath>

namespace mpconvert {
namespace {

constexpr double kNormalQuantile = 1.96;  // at 97.5%

// Student's t at 97.5%: Fisher's expansion in 1/n, and a table where that is poor.
double student_quantile(size_t samples) {
  constexpr double kFew[] = {12.71, 4.30, 3.18, 2.78};
  const size_t freedom = samples - 1;
  if (freedom <= std::size(kFew)) return kFew[freedom - 1];
  const auto n = static_cast<double>(freedom);
  return kNormalQuantile + 2.372 / n + 2.823 / (n * n) + 2.556 / (n * n * n);
}

Tally pooled(const std::vector<Tally>& samples) {
  Tally all;
  for (const Tally& sample : samples) all.add(sample.total, sample.count);
  return all;
}

// The variance of a ratio of two sums, by the delta method.
double ratio_variance(const std::vector<Tally>& samples) {
  const Tally all = pooled(samples);
  const auto n = static_cast<double>(samples.size());
  double squares = 0;
  for (const Tally& sample : samples) {
    squares += std::pow((sample.total - all.total / all.count * sample.count) / all.count, 2);
  }
  return squares * n / (n - 1);
}

// The jackknife variance of that ratio's logarithm. Unlike the delta method, it sees that one loud sample which carries
// most of the signal says little about the others.
double log_ratio_variance(const std::vector<Tally>& samples) {
  const Tally all = pooled(samples);
  double sum = 0, squares = 0, n = 0;
  for (const Tally& sample : samples) {
    const double without = std::log((all.total - sample.total) / (all.count - sample.count) * all.count / all.total);
    if (std::isfinite(without)) sum += without, squares += without * without, ++n;
  }
  return n < 2 ? 0 : (n - 1) / n * (squares - sum * sum / n);
}

}  // namespace

std::optional<double> pooled_mean(const std::vector<Tally>& samples) {
  const Tally all = pooled(samples);
  return all.count > 0 ? std::optional(all.total / all.count) : std::nullopt;
}

std::optional<Interval> mean_interval(const std::vector<Tally>& samples) {
  const std::optional<double> mean = pooled_mean(samples);
  if (!mean || samples.size() < 2) return std::nullopt;
  const double reach = student_quantile(samples.size()) * std::sqrt(ratio_variance(samples));
  return Interval{*mean - reach, *mean + reach};
}

std::optional<Interval> fraction_interval(const std::vector<Tally>& samples) {
  const std::optional<double> mean = pooled_mean(samples);
  if (!mean || samples.size() < 2) return std::nullopt;
  // Wilson's interval, for as many independent rows as would give the variance that was seen.
  const double p = *mean, rows = pooled(samples).count, variance = ratio_variance(samples);
  const double n = variance > 0 ? std::clamp(p * (1 - p) / variance, 1.0, std::max(rows, 1.0)) : rows;
  const double z2 = kNormalQuantile * kNormalQuantile / n;
  const double centre = (p + z2 / 2) / (1 + z2), reach = std::sqrt(z2 * p * (1 - p) + z2 * z2 / 4) / (1 + z2);
  return Interval{std::clamp(centre - reach, 0.0, p), std::clamp(centre + reach, p, 1.0)};
}

std::optional<Interval> sqnr_interval(const std::vector<Power>& samples, double sqnr_db) {
  if (samples.size() < 2) return std::nullopt;
  std::vector<Tally> ratios;
  for (const Power& sample : samples) ratios.push_back({sample.noise, sample.signal});
  const double ratio = pooled_mean(ratios).value_or(0);
  if (ratio <= 0 || std::abs(sqnr_db) >= kSqnrLimitDb) return Interval{sqnr_db, sqnr_db};
  const double variance = std::max(ratio_variance(ratios) / (ratio * ratio), log_ratio_variance(ratios));
  const double reach = student_quantile(samples.size()) * 10 / std::log(10) * std::sqrt(variance);
  return Interval{std::max(sqnr_db - reach, -kSqnrLimitDb), std::min(sqnr_db + reach, kSqnrLimitDb)};
}

}  // namespace mpconvert
