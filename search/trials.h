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

  // Later runs save each sample's state where they part from this plan, and the next that agrees up to there resumes
  // from it. Trying changes in running order thus skips half of the work.
  void set_base(const PrecisionPlan& plan);
  std::vector<SampleErrors> run(const PrecisionPlan& plan, const std::vector<size_t>& samples);

 private:
  struct Checkpoint {
    uint64_t last_node = 0;
    std::map<uint64_t, Datum> live;  // by fingerprint
  };
  class Candidate;

  const Model& prepared_;
  const PassSettings& settings_;
  RunSettings run_;
  const Reference& reference_;
  DatasetPtr samples_;
  std::unordered_set<uint64_t> base_nodes_;
  std::vector<Checkpoint> checkpoints_;
};

}  // namespace mpconvert
