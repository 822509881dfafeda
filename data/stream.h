// Samples as the steps of a stream, in which outputs are fed back as the next step's inputs.
#pragma once

#include "core/function_ref.h"
#include "data/dataset.h"
#include "data/model_inputs.h"
#include "kernels/datum.h"

namespace mpconvert {

// The samples with the states that `model` reaches when it runs them in order. States start as the first sample has
// them, else at zero. They start again with each file that holds several steps.
DatasetPtr carried(DatasetPtr samples, const Model& model, const std::vector<ModelInput>& inputs);

// Runs another model through a stream on its own states, so that its drift shows.
class StreamFollower {
 public:
  using Run = FunctionRef<std::vector<Datum>(const Feed& feed, size_t step)>;

  explicit StreamFollower(const Model& model) : model_(model) {}
  // The model's outputs at this step. The steps before it are run first, so ask in rising order.
  std::vector<Datum> outputs_at(StreamStep step, Run run);

 private:
  const Model& model_;
  StreamStep next_;
  Feed states_;
};

}  // namespace mpconvert
