#include "validation/judge_ends.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "core/text.h"
#include "data/domain_ends.h"
#include "validation/metrics.h"

namespace mpconvert {
namespace {

// A rate shows on so many answers that its limit allows three to change (the rule of three).
constexpr double kLeastAllowedChanges = 3;
// Where a limit can't be measured at an end, the noise stands for it. That may differ from the sources' by the first
// through chance, and grow by the second before it is held against the default budget.
constexpr double kChanceDb = 1.5, kMostGrowthDb = 6;
// As much as fp16 can give. No decision turns on less noise.
constexpr double kEnoughDb = 60;

const Check* find_check(const Validation& validation, const Check& like) {
  const auto found = std::ranges::find_if(validation.checks, [&](const Check& check) {
    return check.output == like.output && check.metric == like.metric;
  });
  return found == validation.checks.end() ? nullptr : &*found;
}

double error_of(const Metric& metric, double value) { return metric.is_minimum ? 1 - value : value; }

// An end has few samples. If the user's samples that they are made from are harder than the others, that is no fault
// of the size, so the limit gives way by as much: a ratio estimate (Cochran, Sampling Techniques, chapter 6).
double limit_for_sources(const Metric& metric, const Check& own, const Check* sources) {
  if (!sources) return own.limit;
  if (metric.limit == &Limits::min_sqnr_db)
    return own.limit - std::clamp(own.measured - sources->measured, 0.0, kQuietSampleSlackDb);
  if (!(error_of(metric, own.measured) > 0)) return own.limit;
  const double harder = error_of(metric, sources->measured) / error_of(metric, own.measured);
  if (harder <= 1) return own.limit;
  return error_of(metric, error_of(metric, own.limit) * std::min(harder, std::pow(10, kQuietSampleSlackDb / 10)));
}

bool has_enough_answers(const Metric& metric, const Check& check) {
  return !metric.counts_flips ||
         (check.answers && check.answers->count * error_of(metric, check.limit) >= kLeastAllowedChanges);
}

// By how much probabilities are smaller at an end. Scores near zero decide nothing, whatever their relative error, so
// their noise is held against the signal of the user's samples.
std::vector<double> find_quieter_db(const std::vector<OutputDescription>& outputs, std::span<const SampleErrors> own,
                                    const std::vector<SampleErrors>& stretched) {
  const auto mean_square = [](std::span<const SampleErrors> samples, size_t index) {
    ErrorSums sums;
    for (const SampleErrors& sample : samples) {
      for (const ErrorSums& part : sample[index].parts) sums.add(part);
    }
    return sums.power.signal / static_cast<double>(std::max<uint64_t>(sums.count, 1));
  };
  std::vector<double> quieter(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index].role.is_sigmoid || outputs[index].role.kind != OutputRole::Kind::probabilities) continue;
    const double ratio = mean_square(own, index) / mean_square(stretched, index);
    if (std::isfinite(ratio) && ratio > 1) quieter[index] = 10 * std::log10(ratio);
  }
  return quieter;
}

struct EndJudge {
  const Validation &own, &there, &sources;
  const Budget& budget;
  const std::vector<double>& quieter_db;  // by output
  const std::vector<OutputDescription>& outputs;

  void add_checks(size_t index, std::vector<Check>& checks) const {
    const OutputResult& output = there.outputs[index];
    const bool is_empty = output.is_blank || output.void_samples == there.sample_count;
    bool is_measured = false;
    std::optional<double> unmeasured;  // the user's samples' error over the limits that this end can't show
    for (const Check& check : own.checks) {
      const Metric& metric = find_metric(check.metric);
      const Check* found = check.output == output.name ? find_check(there, check) : nullptr;
      if (found && check.metric == "finite") checks.push_back(*found);
      if (check.output != output.name || !metric.limit || is_empty) continue;
      if (found && has_enough_answers(metric, *found)) {
        double limit = limit_for_sources(metric, check, find_check(sources, check));
        if (metric.limit == &Limits::min_sqnr_db) limit = std::min(limit, check.limit - quieter_db[index]);
        checks.push_back(metric.check(output.name, limit, {found->measured, found->interval}));
        is_measured = true;
      } else if (metric.limit != &Limits::min_recall || outputs[index].role.is_embedding) {
        // A score's noise says nothing of a recall: it differs tenfold between levels of score, as the gaps do.
        unmeasured = std::max(unmeasured.value_or(0), check.estimated_ratio.value_or(metric.error_ratio(check)));
      }
    }
    const bool is_left_to_task = !is_measured && own.outputs[index].standing == Standing::judged && !is_empty;
    const bool has_other_shape = output.error.sqnr_db <= -kSqnrLimitDb && !is_empty && !output.note.empty();
    if (own.outputs[index].standing == Standing::ignored || !(unmeasured || is_left_to_task || has_other_shape)) return;
    const double sources_db = (sources.outputs.empty() ? own : sources).outputs[index].error.sqnr_db;
    double least_db = std::min(sources_db - kMostGrowthDb, budget.fallback_of(output.name).min_sqnr_db.value_or(0));
    if (unmeasured > 0)
      least_db = std::max(least_db, sources_db - kChanceDb + (10 * std::log10(std::min(*unmeasured, 1.0))));
    checks.push_back(
        find_metric("min_sqnr_db").check(output.name, std::min(least_db, kEnoughDb), {output.error.sqnr_db}));
  }
};

}  // namespace

std::vector<size_t> judge_ends(const std::vector<OutputDescription>& outputs, const std::vector<SampleErrors>& samples,
                               const Budget& budget, JudgePooled judge, Validation& own) {
  std::map<size_t, const SampleErrors*> by_index;
  std::map<const DomainEnd*, std::vector<size_t>> by_end;  // which lie in one list, in order
  for (size_t position = 0; position < samples.size(); ++position) {
    const OutputErrors& first = samples[position][0];
    if (first.stretch && !first.stretch->end) by_index[first.stretch->sources[0]] = &samples[position];
    if (first.stretch && first.stretch->end && !first.is_refused) by_end[first.stretch->end].push_back(position);
  }
  const Validation unstretched = own;
  std::vector<size_t> missed;
  for (const auto& [end, positions] : by_end) {
    std::vector<SampleErrors> stretched, sources;
    for (const size_t position : positions) {
      for (const size_t source : stretched.emplace_back(samples[position])[0].stretch->sources) {
        if (by_index.contains(source)) sources.push_back(*by_index.at(source));
      }
    }
    const Validation there = judge(stretched), of_sources = sources.empty() ? Validation() : judge(sources);
    // The runtime's check may look at a few stretched samples alone.
    const Validation& usual = by_index.empty() ? there : unstretched;
    const std::vector<double> quieter_db =
        find_quieter_db(outputs, std::span(samples).first(by_index.size()), stretched);
    EndResult result{end->name, end->sizes, positions.size()};
    for (size_t index = 0; index < there.outputs.size(); ++index) {
      EndJudge{usual, there, of_sources, budget, quieter_db, outputs}.add_checks(index, result.checks);
      const OutputResult& output = there.outputs[index];
      if (output.standing == Standing::ignored || output.is_blank) continue;
      result.sqnr_db = std::min(result.sqnr_db, output.error.sqnr_db);
    }
    result.sources_sqnr_db = of_sources.min_sqnr_db();
    for (Check& check : result.checks) {
      check.end = end->name;
      if (check.passed) continue;
      const auto index = std::ranges::find(there.outputs, check.output, &OutputResult::name) - there.outputs.begin();
      const bool is_ruined = there.outputs[index].error.sqnr_db <= -kSqnrLimitDb;
      if (is_ruined) own.outputs[index].error = there.outputs[index].error;
      if (own.verdict == Verdict::pass) missed = positions;
      own.fail(cat(
          "at ", printable(end->name), ", ",
          is_ruined && check.metric != "finite" ? there.reason : describe_miss(check, own.outputs[index].standing)));
      if (!own.misses(check.output)) own.checks.push_back(check);
    }
    own.ends.push_back(std::move(result));
  }
  return missed;
}

}  // namespace mpconvert
