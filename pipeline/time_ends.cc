#include "pipeline/time_ends.h"

#include <algorithm>
#include <cmath>

#include "core/compute_budget.h"
#include "data/domain_ends.h"

namespace mpconvert {
namespace {

// For the summary, and for choosing among models.
constexpr RoundLimits kQuickEndTiming{.least = 3, .most = 50, .seconds = 0.05};
constexpr RoundLimits kSearchEndTiming{.least = 3, .most = 200, .seconds = 0.4};
// An end may take as long as the timing on the user's sample, or this part of the time so far.
constexpr double kUnnoticedSeconds = 0.5, kUnnoticedPart = 0.1;

// The first sample of each end.
std::vector<size_t> first_of_ends(const Dataset& samples) {
  std::vector<size_t> firsts;
  for (size_t index = own_count(samples); index < samples.size(); ++index) {
    if (firsts.empty() || end_of(samples, firsts.back()) != end_of(samples, index)) firsts.push_back(index);
  }
  return firsts;
}

bool is_sought(const DomainEnd& end) { return end.is_stated || !end.is_batch; }

}  // namespace

std::vector<Feed> feeds_to_time(const Dataset& samples) {
  std::vector<Feed> feeds{samples.load(0)};
  for (const size_t index : first_of_ends(samples)) {
    if (is_sought(*end_of(samples, index))) feeds.push_back(samples.load(index));
  }
  return feeds;
}

void time_ends(RuntimeJudge& runtime, const Dataset& samples, const Options& options, double seconds_spent,
               Validation& validation, Speed& speed) {
  const bool seeks = options.objective == Objective::speed && !options.plan;
  for (const size_t index : first_of_ends(samples)) {
    const DomainEnd& end = *end_of(samples, index);
    const double round = (speed.original_seconds + speed.converted_seconds) * end.growth;
    const bool is_quick =
        round * (kQuickEndTiming.least + 1) <= std::max(kUnnoticedSeconds, kUnnoticedPart * seconds_spent);
    if (!(is_quick || end.is_stated || seeks) || ComputeBudget::is_out_of_time()) continue;
    const RoundLimits limits = seeks && is_sought(end) ? kSearchEndTiming : kQuickEndTiming;
    if (const std::optional<Speed> there = runtime.time_last(samples.load(index), limits, validation))
      speed.ends.emplace_back(*there).end = end.name;
  }
}

double mean_speedup(const Speed& speed, const Dataset& samples) {
  double logs = std::log(speed.speedup), count = 1;
  for (const size_t index : first_of_ends(samples)) {
    const auto there = std::ranges::find(speed.ends, end_of(samples, index)->name, &Speed::end);
    if (there != speed.ends.end() && is_sought(*end_of(samples, index))) logs += std::log(there->speedup), ++count;
  }
  return std::exp(logs / count);
}

}  // namespace mpconvert
