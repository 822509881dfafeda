#pragma once

#include "search/effort.h"
#include "search/loads.h"
#include "search/trials.h"

namespace mpconvert {

// Measures the noise of plans quickly, on a few samples. An output of classes or flags seldom changes on so few, so
// the float value that it is decided from is measured in its place.
class Prober {
 public:
  Prober(const SearchInput& input, const Channels& channels, const DatasetPtr& samples, Effort& effort);

  void set_base(const PrecisionPlan& plan) { trials_.set_base(plan); }
  PerChannel noise(const PrecisionPlan& plan);

 private:
  const Channels& channels_;
  Effort& effort_;
  std::vector<std::string> measured_;  // for each output, the value that stands for it
  Model original_, prepared_;          // with those values among their outputs
  std::vector<size_t> samples_;
  Reference reference_;
  Trials trials_;
};

// The samples to probe with: half are the noisiest on the outputs with the highest loads, and half are spread evenly
// over the others. Returns positions in `errors`, in rising order.
std::vector<size_t> telling_samples(const std::vector<SampleErrors>& errors, const Channels& channels,
                                    const PerChannel& loads, size_t count);

}  // namespace mpconvert
