// A stream in use is longer than the samples, and its errors build up for as long as its states remember. So the
// samples are played again and again, without a new start, until the original has forgotten how it began.
#pragma once

#include "data/dataset.h"
#include "data/model_inputs.h"

namespace mpconvert {

struct LongStream {
  // Steps that must meet the budget by themselves: the first pass through the samples, or the end.
  struct Stage {
    size_t begin, end;
    bool is_recorded = false;  // the samples are consecutive steps, and these are they
  };

  DatasetPtr steps;
  std::vector<size_t> samples;  // which one each step plays
  std::vector<Stage> stages;
  std::vector<size_t> beyond_samples;  // the steps whose states are larger than any sample's
  std::string why_short;               // if errors may go on building up after it

  // Those of all stages, in rising order.
  std::vector<size_t> judged_steps() const;
};

// The same samples, each of which knows its place in a stream of at most so many steps: see StreamStep. They are
// returned as they are if the model has no states, or ones that change their shapes.
DatasetPtr with_long_stream(DatasetPtr samples, const Model& model, const std::vector<ModelInput>& inputs,
                            size_t most_steps);

// That of any of the samples. Null if there is none.
const LongStream* long_stream_of(const Dataset& samples);
// Those of `steps` that play one of these samples.
std::vector<size_t> steps_playing(const Dataset& dataset, const std::vector<size_t>& samples,
                                  const std::vector<size_t>& steps);
// For calibration: the samples, and a few of their steps in which the states have outgrown them.
DatasetPtr with_grown_states(DatasetPtr samples);

}  // namespace mpconvert
