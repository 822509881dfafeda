#include "pipeline/subsample.h"

#include "core/compute_budget.h"
#include "core/error.h"
#include "core/log.h"
#include "validation/compare.h"

namespace mpconvert {
namespace {

// In runs of the original for each sample. Calibration, equalization, Hessians and the first evaluation each run it,
// with observers; a verdict runs both models in two runners, and the layers and the timing take a few more.
constexpr double kWorkingRuns = 10, kVerdictRuns = 5, kLastRuns = 12;
// Rewriting, saving and loading in the runtime, for each byte of the original; and the timing.
constexpr double kSecondsPerByte = 1e-8, kFixedSeconds = 0.7;

// The first run packs the weights.
double seconds_per_run(const Model& model, const Dataset& samples, const RunSettings& settings) {
  const Interpreter interpreter(model, strict(settings));
  interpreter.run(samples.load(0));
  const double start = now_seconds();
  interpreter.run(samples.load(samples.size() / 2));
  return now_seconds() - start;
}

}  // namespace

double subsample_in_time(const Model& original, SampleSplit& samples, Report& report) {
  double run = 0;
  try {
    if (ComputeBudget::has_deadline()) run = seconds_per_run(original, *samples.working, report.options.run);
  } catch (const InputError&) {
    return 0;  // the next stage says on which sample, and why
  }
  const auto cut = [&](DatasetPtr& set, Cut name, Task task, double runs, const char* purpose) {
    if (!set) return;
    const size_t count = samples.cuts.samples(
        name, set->size(), [&] { return ComputeBudget::affordable_in_time(task, runs * run, 2, set->size()); });
    if (count == set->size()) return;
    report.warnings.push_back(
        cat("--total-time leaves ", count, " of ", counted(set->size(), "sample"), " for ", purpose));
    set = subset(set, choose_whole_queries(*set, set->size(), count, 0));
  };
  cut(samples.working, Cut::calibration, Task::calibration, kWorkingRuns, "calibration and the search");
  if (samples.for_search && samples.cuts.taken().contains(Cut::calibration))
    samples.for_search =
        subset(samples.for_search, choose_indices(samples.for_search->size(), samples.working->size(), 0));
  cut(samples.verdict, Cut::verdict, Task::verdict, kVerdictRuns, "the verdict");
  const auto judged = static_cast<double>((samples.verdict ? samples.verdict : samples.working)->size());
  return run * (kVerdictRuns * judged + kLastRuns) + kSecondsPerByte * static_cast<double>(report.original.bytes) +
         kFixedSeconds;
}

}  // namespace mpconvert
