#pragma once

#include "search/effort.h"
#include "search/loads.h"
#include "search/stages.h"
#include "search/trials.h"

namespace mpconvert {

// Measures the noise of plans quickly, on a few samples. An output of classes or flags seldom changes on so few, so
// the float value that it is decided from is measured in its place.
class Prober {
 public:
  Prober(const SearchInput& input, const Channels& channels, const DatasetPtr& samples, Effort& effort);

  // Returns the noise of this plan, which later ones are changes of.
  const PerChannel& set_base(PrecisionPlan plan);
  PerChannel noise(const PrecisionPlan& plan);
  // For a plan that differs from the base in one stage only. The first of a stage runs to the outputs, which gives the
  // stage's gain. The others end at its waist.
  PerChannel noise(const PrecisionPlan& plan, size_t stage);
  // Only models that are costly to run have any.
  const Stages& stages() const { return stages_; }

  // A head is all that reaches one output and no other. Changes in different heads can be measured in one run.
  static constexpr size_t kTrunk = SIZE_MAX;
  // The output of the node's head, or kTrunk.
  size_t head_of(const Node& node) const;
  // The channels that a head reaches; all for the trunk.
  const std::vector<size_t>& channels_of(size_t head) const { return reach_.at(head); }
  // Sorts changes, each in the given head, into groups that one run can measure.
  static std::vector<std::vector<size_t>> share_runs(const std::vector<size_t>& heads);

 private:
  struct Waist {
    std::vector<Tensor> exact;  // for each sample
    PerChannel gain;            // noise at the outputs for each unit of noise here; empty until it is known
  };

  const Channels& channels_;
  Effort& effort_;
  std::vector<std::string> measured_;  // for each output, the value that stands for it
  Model original_, prepared_;          // with those values among their outputs
  std::vector<size_t> samples_;
  Reference reference_;
  Trials trials_;
  std::unordered_map<const Node*, size_t> heads_;  // of the main graph's nodes
  std::map<size_t, std::vector<size_t>> reach_;
  Stages stages_;
  std::vector<Waist> waists_;
  PrecisionPlan base_;
  PerChannel base_noise_;
};

// The samples to probe with: half are the noisiest on the outputs with the highest loads, and half are spread evenly
// over the others. Returns positions in `errors`, in rising order.
std::vector<size_t> telling_samples(const std::vector<SampleErrors>& errors, const Channels& channels,
                                    const PerChannel& loads, size_t count);

}  // namespace mpconvert
