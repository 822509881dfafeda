// Samples as the steps of a stream, in which outputs are fed back as the next step's inputs.
#pragma once

#include "core/function_ref.h"
#include "data/dataset_views.h"
#include "data/model_inputs.h"
#include "kernels/datum.h"

namespace mpconvert {

// Samples with the states that the original reaches when it runs them in order.
class Stream : public DatasetView {
 public:
  // Those of `inputs` that are carried are the states. `states` has an entry for each sample; an empty one starts the
  // stream again, as that sample has it, else at zero.
  Stream(DatasetPtr samples, std::vector<ModelInput> inputs, std::vector<Feed> states)
      : DatasetView(std::move(samples)), inputs_(std::move(inputs)), states_(std::move(states)) {}

  Feed load(size_t index) const override { return load_with(index, states_.at(index)); }
  StreamStep step(size_t index) const override { return {this, index}; }

  bool starts_again(size_t index) const { return states_.at(index).empty(); }
  Feed load_with(size_t index, const Feed& states) const;
  Feed next_states(const Model& model, const std::vector<Datum>& outputs) const;

 private:
  std::vector<ModelInput> inputs_;
  std::vector<Feed> states_;
};

// The stream that `model` makes of the samples. It starts again with each file that holds several steps.
DatasetPtr carried(DatasetPtr samples, const Model& model, const std::vector<ModelInput>& inputs);
// Notes on the inputs which outputs feed them: the model's states, but for its caches.
std::vector<ModelInput> with_states_carried(std::vector<ModelInput> inputs, const Model& model);

// Sums of squares. Tensors of different shapes are infinitely far apart.
double power_of(const Tensor& tensor);
double power_of_difference(const Tensor& a, const Tensor& b);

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
