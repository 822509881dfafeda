#include "search/stopwatch.h"

namespace mpconvert {
namespace {

// A model that does nothing still takes the time of a call.
double time_of_run(const std::vector<KernelTime>& kernels) {
  constexpr double kCall = 1e-6;
  double seconds = kCall;
  for (const KernelTime& kernel : kernels) seconds += kernel.seconds;
  return seconds;
}

}  // namespace

std::unique_ptr<TimedModel> Stopwatch::load(const Model& model, OrtLoad how) const {
  auto timed = std::make_unique<TimedModel>();
  if (estimates()) {
    timed->model_ = model.clone();
  } else {
    timed->runner_ = runtime_->load(model, how);
  }
  return timed;
}

std::vector<Speed> Stopwatch::time(const std::vector<std::unique_ptr<TimedModel>>& models, const Feed& feed,
                                   RoundLimits limits) const {
  if (!estimates()) {
    std::vector<const OrtRunner*> runners;
    for (const auto& timed : models) runners.push_back(timed->runner_.get());
    return runtime_->time(runners, feed, limits);
  }
  const double original = time_of_run(estimator_->estimate(*original_, feed));
  std::vector<Speed> speeds;
  for (const auto& timed : models) {
    timed->estimate_ = estimator_->estimate(timed->model_, feed_for(timed->model_, feed));
    speeds.push_back(compare_times({original}, {time_of_run(timed->estimate_)}));
  }
  return speeds;
}

}  // namespace mpconvert
