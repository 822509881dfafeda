#include "search/checker.h"

#include <set>
#include <utility>

#include "calibration/work.h"
#include "core/compute_budget.h"
#include "data/domain_ends.h"
#include "passes/apply_plan.h"
#include "search/channels.h"

namespace mpconvert {
namespace {

// A check needs 16 samples for a usable interval; at 256, that is within the least margin.
constexpr size_t kLeastSamples = 16, kMostSamples = 256, kGlanceSamples = 4;
constexpr size_t kCacheDivisor = 8;  // the part of the cache limit that samples may fill

}  // namespace

Checker::Checker(const SearchInput& input)
    : input_(input),
      reference_(input.original, cached(input.search_samples, cache_limit() / kCacheDivisor), input.context.run,
                 input.budget),
      work_of_sample_(work_of_run(input.prepared, input.multiply_adds, input.context.statistics)) {
  const size_t all = own_count(*input.search_samples);
  const size_t affordable = ComputeBudget::affordable(Task::check, work_of_sample_, kLeastSamples, kMostSamples);
  const std::vector<size_t> own = choose_indices(all, input.verdict_samples ? affordable : all, 0);
  std::set<size_t> chosen(own.begin(), own.end());
  for (size_t index = all; index < input.search_samples->size(); ++index) {
    const Stretch& stretch = *input.search_samples->stretch(index);
    if (stretch.end->only_repeats && !stretch.end->is_stated) {
      skips_ends_ = true;
      continue;
    }
    chosen.insert(index);
    if (stretch.sources.size() == 1) chosen.insert(stretch.sources[0]);
  }
  samples_.assign(chosen.begin(), chosen.end());
  own_count_ = std::ranges::lower_bound(samples_, all) - samples_.begin();
  errors_.resize(samples_.size());
}

void Checker::run(const Plan& plan, const std::vector<size_t>& positions) {
  std::vector<size_t> samples;
  for (const size_t position : positions) samples.push_back(samples_[position]);
  ComputeBudget::extend_forecast(static_cast<double>(samples.size()));
  reference_.prepare(samples);
  const Model model = apply_plan(input_.prepared, plan, input_.context.settings).model;
  const Interpreter interpreter(model, input_.context.run);
  interpreter.for_each_sample(samples.size(), [&](size_t at) {
    const Feed feed = feed_for(model, reference_.samples()->load(samples[at]));
    std::vector<Datum> outputs;
    try {
      outputs = interpreter.run(feed, nullptr, samples[at]);
    } catch (const InputError&) {
      outputs.clear();  // rounding has led to an impossible shape or index, which counts as outputs that are missing
    }
    errors_[positions[at]] = reference_.compare(samples[at], model, outputs);
  });
}

Validation Checker::glance(const Plan& plan) {
  const std::vector<size_t> positions = choose_indices(own_count_, kGlanceSamples, 0);
  run(plan, positions);
  std::vector<SampleErrors> errors;
  for (const size_t position : positions) errors.push_back(errors_[position]);
  return reference_.conclude(errors);
}

Evaluation Checker::check(const Plan& plan) {
  ++checks_;
  const auto evaluate = [&](size_t count) -> Evaluation {
    std::vector<size_t> positions;
    for (size_t position = 0; position < count; ++position) {
      if (errors_[position].empty()) positions.push_back(position);
    }
    if (!positions.empty()) run(plan, positions);
    const std::vector<SampleErrors> errors(errors_.begin(), errors_.begin() + static_cast<ptrdiff_t>(count));
    return {errors, reference_.conclude(errors)};
  };
  Evaluation evaluation = evaluate(own_count_);
  if (own_count_ < samples_.size() && worst_error_ratio(evaluation.validation) <= 1)
    evaluation = evaluate(samples_.size());
  errors_.assign(samples_.size(), {});
  return evaluation;
}

}  // namespace mpconvert
