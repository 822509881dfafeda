// The last word on a converted model, for convert and validate: the real runtime, the speed, and the proof.
#pragma once

#include "report/report.h"
#include "validation/runtime_judge.h"

namespace mpconvert {

class Prover {
 public:
  // Starts the runtime that report.options name: an InputError if it or its provider is wrong. Both must outlive this.
  Prover(const Model& original, Report& report);

  // Null if there is none.
  RuntimeJudge* runtime() { return runtime_ ? &*runtime_ : nullptr; }
  const std::string& why_no_runtime() const { return why_no_runtime_; }
  // Empty if there is none, or its timings hold for the target.
  const std::string& why_untimed() const { return why_untimed_; }
  // The samples of a verdict that the runtime runs too.
  std::vector<size_t> samples_to_run(const Dataset& samples) const;
  // Of the model that the runtime judged last. Absent if that did not run, or synthetic samples are not to be timed.
  std::optional<Speed> time_last(const Dataset& samples, Validation& validation);
  void record(const Validation& in_runtime, const std::optional<Speed>& speed);
  // For a model that is not validated because the interpreter lacks an operator: if the runtime runs the original, its
  // verdict becomes the report's. The conversion can't have seen any sample.
  void judge_without_interpreter(const Model& converted, OrtLoad how = {});
  // Weighs the evidence, and holds the result against --min-speedup and --require-proof. An InputError if the pictures'
  // preparation must be stated.
  void conclude(const Model& converted);

 private:
  const Model& original_;
  Report& report_;
  std::optional<RuntimeJudge> runtime_;
  std::string why_no_runtime_ = "the model was not run";
  std::string why_other_runtime_, why_untimed_;
  std::vector<std::string> doubts_;  // further reasons why the proof is weak
};

}  // namespace mpconvert
