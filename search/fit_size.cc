#include "search/fit_size.h"

#include "core/log.h"
#include "search/raiser.h"

namespace mpconvert {
namespace {

// In estimated seconds: one probe, and all of them. Every unit competes for the bytes, so more are measured than in a
// search for a budget.
constexpr double kSizeProbeSeconds = 0.05, kSizeRankingSeconds = 60, kSizeRankingPart = 0.9;
constexpr size_t kLeastSizeSamples = 2, kMostSizeSamples = 16;
// Each round asks for 15 dB less noise, or corrects the estimate of the size by the true one.
constexpr double kReduction = 30;
constexpr int kMostSizeRounds = 16;

// Noise relative to the limits where there are any. Caches and ignored outputs count for nothing.
PerChannel weigh(const Channels& channels, const Validation& validation) {
  const PerChannel noise = channels.noise(validation), loads = channels.loads(validation, {});
  PerChannel weights(noise.size());
  for (size_t at = 0; at < noise.size(); ++at) {
    const OutputResult& output = validation.outputs[channels.output_of(at)];
    if (output.standing == Standing::ignored || output.standing == Standing::feeds_others) continue;
    weights[at] = highest(loads) > 0 && noise[at] > 0 ? loads[at] / noise[at] : 1;
  }
  return weights;
}

}  // namespace

PrecisionPlan fit_size(const SearchInput& input, const PrecisionPlan& first, uint64_t limit,
                       FunctionRef<uint64_t(const PrecisionPlan&)> size, SearchReport& report) {
  const uint64_t least = size(first);
  if (least >= limit) return first;
  Effort effort(input);
  const Units units(input.prepared, first, input.context, input.multiply_adds, size_prices());
  report.ran = true;
  if (PrecisionPlan exact = units.plan(units.all_raised()); size(exact) <= limit) return exact;

  const size_t count = effort.samples_for(kSizeProbeSeconds, kLeastSizeSamples, kMostSizeSamples);
  const DatasetPtr samples = subset(input.search_samples, choose_indices(input.search_samples->size(), count, 0));
  const Reference reference(input.original, samples, input.context.run, input.budget);
  Trials trials(input.prepared, input.context.settings, input.context.run, reference, samples);
  const Validation start = reference.conclude(trials.run(first, choose_indices(samples->size(), count, 0)));
  report.first_sqnr_db = start.min_sqnr_db();
  const Channels channels(start);
  const PerChannel weights = weigh(channels, start);
  Prober prober(input, channels, samples, effort);
  effort.allow(kSizeRankingSeconds, kSizeRankingPart);
  Raiser raiser(units, prober, effort);

  Choices fitting(units.all().size());
  std::vector<std::string> why(fitting.size());
  auto spare = static_cast<double>(limit - least);
  for (int round = 0; round < kMostSizeRounds && !effort.timed_out(); ++round) {
    PerChannel loads = prober.noise(units.plan(fitting));
    for (size_t at = 0; at < loads.size(); ++at) loads[at] *= weights[at];
    const double worst = highest(loads);
    for (double& load : loads) load *= worst > 0 ? kReduction / worst : 0;
    Choices choices = fitting;
    if (!raiser.raise(loads, choices, why, units.cost_of_bytes(spare))) break;
    const double left = static_cast<double>(limit) - static_cast<double>(size(units.plan(choices)));
    log_detail(cat("search: ", fixed(-10 * std::log10(worst), 2), " dB before raising; ", left, " bytes are left"));
    // An estimate that was too low is given less the next time: by its excess, and by more each round.
    spare = left >= 0 ? left : spare + left * (1 + round);
    if (left >= 0) fitting = std::move(choices);
  }
  report.plans_tried = effort.trials();
  report.ran_out = effort.ran_out();
  report.timed_out = effort.was_hurried();
  PrecisionPlan plan = units.plan(fitting, why);
  report.nodes_raised = count_raised(first, plan);
  return plan;
}

}  // namespace mpconvert
