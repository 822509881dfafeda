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
  // The samples of a verdict that the runtime runs too.
  std::vector<size_t> samples_to_run(const Dataset& samples) const;
  // Records the verdict of the model that the runtime judged last, and times that model.
  void record(const Validation& in_runtime, const Dataset& samples);
  // Weighs the evidence, and holds the result against --min-speedup and --require-proof.
  void conclude(const Model& converted);

 private:
  const Model& original_;
  Report& report_;
  std::optional<RuntimeJudge> runtime_;
  std::string why_no_runtime_ = "the model was not run";
};

}  // namespace mpconvert
