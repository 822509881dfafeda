// Runs the rewrites of plans on chosen samples, and compares them with a reference.
#pragma once

#include <unordered_set>

#include "passes/plan.h"
#include "validation/compare.h"

namespace mpconvert {

class Trials {
 public:
  // `prepared` and `reference` must outlive this.
  Trials(const Model& prepared, const PassSettings& settings, const RunSettings& run, const Reference& reference,
         DatasetPtr samples);

  // Later runs save each sample's state where they part from this plan, and each resumes from the latest state
  // that it agrees with. A change thus costs only the nodes after it.
  void set_base(const PrecisionPlan& plan);
  std::vector<SampleErrors> run(const PrecisionPlan& plan, const std::vector<size_t>& samples);
  // An fp32 value of the main graph, for each sample. Empty if the plan leaves none of that name, or fails before it.
  std::vector<Tensor> run_until(const PrecisionPlan& plan, const std::vector<size_t>& samples,
                                const std::string& value);

 private:
  struct Checkpoint {
    uint64_t last_node = 0;
    std::map<uint64_t, Datum> live;  // by fingerprint
    size_t bytes = 0;
  };
  using Checkpoints = std::vector<Checkpoint>;
  class Candidate;

  const Model& prepared_;
  const PassSettings& settings_;
  RunSettings run_;
  const Reference& reference_;
  DatasetPtr samples_;
  std::unordered_set<uint64_t> base_nodes_;
  std::vector<Checkpoints> checkpoints_;  // by sample
};

}  // namespace mpconvert
