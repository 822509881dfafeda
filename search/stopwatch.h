// Times models against the original: in the runtime, or by the target's estimate where that can't time them.
#pragma once

#include "targets/time_estimator.h"
#include "validation/runtime_judge.h"

namespace mpconvert {

class TimedModel {
 public:
  // Once, if it was loaded with `profile` and has been timed.
  std::vector<KernelTime> end_profile() const { return runner_ ? runner_->end_profile() : estimate_; }

 private:
  friend class Stopwatch;
  std::unique_ptr<OrtRunner> runner_;
  Model model_;  // without a runner
  std::vector<KernelTime> estimate_;
};

// The arguments of its constructors must outlive it. Its methods throw as OrtRunner and the interpreter do.
class Stopwatch {
 public:
  explicit Stopwatch(RuntimeJudge& runtime) : runtime_(&runtime) {}
  Stopwatch(const TimeEstimator& estimator, const Model& original) : estimator_(&estimator), original_(&original) {}

  bool estimates() const { return estimator_ != nullptr; }
  // Whether its times may be those of ONNX Runtime's CPU provider.
  bool is_ort_cpu() const { return estimates() || runtime_->process().identity().is_ort_cpu(); }

  std::unique_ptr<TimedModel> load(const Model& model, OrtLoad how = {}) const;
  std::vector<Speed> time(const std::vector<std::unique_ptr<TimedModel>>& models, const Feed& feed,
                          RoundLimits limits) const;

 private:
  RuntimeJudge* runtime_ = nullptr;
  const TimeEstimator* estimator_ = nullptr;
  const Model* original_ = nullptr;
};

}  // namespace mpconvert
