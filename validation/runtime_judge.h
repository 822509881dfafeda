// Holds converted models to the budget in ONNX Runtime, against the original in that same runtime, and times them.
#pragma once

#include <future>

#include "runtime/ort/ort_runner.h"
#include "validation/compare.h"

namespace mpconvert {

class RuntimeJudge {
 public:
  // `path` is the file of `original`, which must outlive this. It is loaded in the background. If the target
  // `may_lack_types`, a refusal of a type that the CPU provider has no kernels for is no failure.
  RuntimeJudge(std::shared_ptr<OrtProcess> process, const Model& original, std::string path, bool may_lack_types);

  // Runs `candidate` on these samples of `reference`, whose verdict in the interpreter is `interpreted`. The result is
  // not_validated, with the reason, if the runtime can't run the original or lacks a type.
  Validation judge(const Reference& reference, const Model& candidate, const std::vector<size_t>& samples,
                   const Validation& interpreted, OrtLoad how = {});
  // Of the model that was judged last. Absent if that did not run. A crash fails `validation`.
  std::optional<Speed> time_last(const Feed& feed, RoundLimits limits, Validation& validation);

  // That model; null if it did not load.
  const OrtRunner* last() const { return last_.get(); }

  // For the search. These throw as OrtRunner does.
  const OrtRunner& original();
  std::unique_ptr<OrtRunner> load(const Model& model, OrtLoad how = {});
  // Of each of these, in turn with the original. They take the types of the model that was loaded last.
  std::vector<Speed> time(std::vector<const OrtRunner*> runners, const Feed& feed, RoundLimits limits);

  // Whether its own int8 kernels add pairs of products in 16 bits, as they do on x86 without VNNI.
  bool saturates();

  const OrtProcess& process() const { return *process_; }

 private:
  const Reference& counterpart(const Reference& reference);

  std::shared_ptr<OrtProcess> process_;
  const Model& model_;
  std::string path_, why_not_;
  bool may_lack_types_;
  std::shared_future<std::unique_ptr<OrtRunner>> original_;
  std::unique_ptr<OrtRunner> last_;
  std::map<std::string, DType> last_inputs_;
  std::optional<Reference> counterpart_;
};

// The ratio of two models' speeds, from their times in alternating runs.
Speed compare_times(const std::vector<double>& original, const std::vector<double>& converted);

}  // namespace mpconvert
