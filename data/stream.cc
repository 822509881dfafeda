#include "data/stream.h"

#include <algorithm>

#include "core/cast.h"
#include "core/log.h"
#include "data/dataset_views.h"
#include "data/fit_array.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// The original's states are kept for every step.
constexpr size_t kMaxStateBytes = 2'000'000'000;

}  // namespace

class Stream : public DatasetView {
 public:
  Stream(DatasetPtr samples, const Model& model, const std::vector<ModelInput>& inputs)
      : DatasetView(std::move(samples)) {
    std::ranges::copy_if(inputs, std::back_inserter(carried_),
                         [](const auto& input) { return !input.carried_from.empty(); });
    const Interpreter interpreter(model);
    Progress progress("streaming", static_cast<int64_t>(size()));
    Feed states;
    size_t bytes = 0;
    for (size_t index = 0; index < size(); ++index, progress.advance()) {
      states_.push_back(starts_again(index) ? Feed{} : states);
      const Feed feed = load_with(index, states_.back());
      states = in_file(quote(name(index)), [&] { return next_states(model, interpreter.run(feed, nullptr, index)); });
      for (const auto& [input, tensor] : states) bytes += tensor.byte_size();
      if (bytes > kMaxStateBytes) {
        throw InputError("the states of the first ", index + 1, " steps exceed the limit of ",
                         byte_count(kMaxStateBytes), "; give a shorter stream");
      }
    }
  }

  Feed load(size_t index) const override { return load_with(index, states_.at(index)); }
  StreamStep step(size_t index) const override { return {this, index}; }

  bool starts_again(size_t index) const {
    const auto in_one_file = [&](size_t a, size_t b) { return b < size() && origins(a)[0].file == origins(b)[0].file; };
    if (index == 0 || in_one_file(index - 1, index)) return index == 0;
    return origins(index)[0].is_recorded || in_one_file(index, index + 1) ||
           (index > 1 && in_one_file(index - 2, index - 1));
  }

  Feed load_with(size_t index, const Feed& states) const {
    Feed feed = inner_->load(index);
    for (const auto& [input, tensor] : states) feed[input] = tensor;
    return feed;
  }

  Feed next_states(const Model& model, const std::vector<Datum>& outputs) const {
    const std::vector<Value*>& values = model.graph->outputs();
    Feed states;
    for (const ModelInput& input : carried_) {
      const size_t index = std::ranges::find(values, input.carried_from, &Value::name) - values.begin();
      if (index >= outputs.size() || !outputs[index].tensor.defined()) {
        throw InputError("there is no tensor ", quote(input.carried_from), " to carry");
      }
      const Tensor& state = outputs[index].tensor;
      const std::optional<Shape> shape = fit_shape(state.shape(), input);
      if (!shape)
        throw InputError("can't carry ", quote(input.carried_from), ": ",
                         mismatch(StoredArray::holding(state), input).what());
      states[input.name] = cast(state.reshaped(*shape), input.dtype());
    }
    return states;
  }

 private:
  std::vector<ModelInput> carried_;
  std::vector<Feed> states_;
};

DatasetPtr carried(DatasetPtr samples, const Model& model, const std::vector<ModelInput>& inputs) {
  return std::make_shared<Stream>(std::move(samples), model, inputs);
}

std::vector<Datum> StreamFollower::outputs_at(StreamStep step, Run run) {
  const Stream& stream = *step.stream;
  if (next_.stream != step.stream || next_.index > step.index) next_ = {step.stream, 0};
  for (size_t index = step.index; index > next_.index; --index) {
    if (stream.starts_again(index)) next_.index = index;
  }
  std::vector<Datum> outputs;
  for (; next_.index <= step.index; ++next_.index) {
    if (stream.starts_again(next_.index)) states_.clear();
    outputs = run(stream.load_with(next_.index, states_), next_.index);
    states_ = stream.next_states(model_, outputs);
  }
  return outputs;
}

}  // namespace mpconvert
