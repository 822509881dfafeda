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

// How many independent rows would give the variance that was seen in a mean of zeros and ones.
double effective_rows(const std::vector<Tally>& samples) {
  const Tally all = pooled(samples);
  const double p = all.total / all.count, variance = samples.size() < 2 ? 0 : ratio_variance(samples);
  return variance > 0 ? std::clamp(p * (1 - p) / variance, 1.0, std::max(all.count, 1.0)) : all.count;
}

// The chance of at most `events` in `trials`, for fewer events than are expected.
double binomial_tail(double events, double trials, double chance) {
  double term = std::exp(std::lgamma(trials + 1) - std::lgamma(events + 1) - std::lgamma(trials - events + 1) +
                         events * std::log(chance) + (trials - events) * std::log1p(-chance));
  double sum = term;
  for (; events >= 1 && term > 1e-9 * sum; --events)
    sum += term *= events / (trials - events + 1) * (1 - chance) / chance;
  return sum;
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
  // Wilson's interval.
  const double p = *mean, n = effective_rows(samples);
  const double z2 = kNormalQuantile * kNormalQuantile / n;
  const double centre = (p + z2 / 2) / (1 + z2), reach = std::sqrt(z2 * p * (1 - p) + z2 * z2 / 4) / (1 + z2);
  return Interval{std::clamp(centre - reach, 0.0, p), std::clamp(centre + reach, p, 1.0)};
}

Answers count_answers(const std::vector<Tally>& samples) {
  Answers answers;
  std::vector<Tally> worse;
  for (const Tally& sample : samples) {
    answers.count += sample.count;
    answers.worse += worse.emplace_back(std::max(sample.total, 0.0), sample.count).total;
    answers.better += std::max(-sample.total, 0.0);
  }
  // Samples of one answer each are independent as they are.
  if (answers.count > static_cast<double>(samples.size())) answers.independent = effective_rows(worse) / answers.count;
  return answers;
}

std::optional<double> answers_needed(const Answers& answers, double limit) {
  constexpr double kDoubt = 0.05, kOneSidedQuantile = 1.645, kMostAnswers = 1e12;
  const auto suffices = [&](double count) {
    const double trials = count * answers.independent, scale = trials / answers.count;
    // Gains offset losses only as far as they are certain themselves.
    const double gains = answers.better * scale;
    const double allowed = limit + std::max(gains - kOneSidedQuantile * std::sqrt(gains), 0.0) / trials;
    const double losses = answers.worse * scale;
    return allowed >= 1 || (losses < allowed * trials && binomial_tail(losses, trials, allowed) <= kDoubt);
  };
  double too_few = 0, enough = 1;
  for (; !suffices(enough); enough *= 2) {
    if ((too_few = enough) > kMostAnswers) return std::nullopt;
  }
  while (enough - too_few > 1) {
    const double middle = std::floor((too_few + enough) / 2);
    (suffices(middle) ? enough : too_few) = middle;
  }
  return enough;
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
