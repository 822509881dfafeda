#include "data/stream.h"

#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/log.h"
#include "data/fill_inputs.h"
#include "data/fit_array.h"
#include "data/signature.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// The original's states are kept for every step.
constexpr size_t kMaxStateBytes = 2'000'000'000;

bool starts_clip(const Dataset& samples, size_t index) {
  const auto in_one_file = [&](size_t a, size_t b) {
    return b < samples.size() && samples.origins(a)[0].file == samples.origins(b)[0].file;
  };
  if (index == 0 || in_one_file(index - 1, index)) return index == 0;
  return samples.origins(index)[0].is_recorded || in_one_file(index, index + 1) ||
         (index > 1 && in_one_file(index - 2, index - 1));
}

}  // namespace

Feed Stream::load_with(size_t index, const Feed& states) const {
  Feed feed = inner_->load(index);
  for (const auto& [input, tensor] : states) feed[input] = tensor;
  fill_inputs(feed, inputs_);
  return feed;
}

Feed Stream::next_states(const Model& model, const std::vector<Datum>& outputs) const {
  const std::vector<Value*>& values = model.graph->outputs();
  Feed states;
  for (const ModelInput& input : inputs_) {
    if (input.carried_from.empty()) continue;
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

DatasetPtr carried(DatasetPtr samples, const Model& model, const std::vector<ModelInput>& inputs) {
  const Stream steps(samples, inputs, {});
  const Interpreter interpreter(model);
  Progress progress("streaming", static_cast<int64_t>(samples->size()));
  std::vector<Feed> states;
  Feed next;
  size_t bytes = 0;
  for (size_t index = 0; index < samples->size(); ++index, progress.advance()) {
    const Feed feed = steps.load_with(index, states.emplace_back(starts_clip(*samples, index) ? Feed{} : next));
    next = in_file(quote(samples->name(index)),
                   [&] { return steps.next_states(model, interpreter.run(feed, nullptr, index)); });
    for (const auto& [input, tensor] : next) bytes += tensor.byte_size();
    if (bytes > kMaxStateBytes) {
      throw InputError("the states of the first ", index + 1, " steps exceed the limit of ", byte_count(kMaxStateBytes),
                       "; give a shorter stream");
    }
  }
  return std::make_shared<Stream>(std::move(samples), inputs, std::move(states));
}

std::vector<ModelInput> with_states_carried(std::vector<ModelInput> inputs, const Model& model) {
  const std::shared_ptr<const Signature> signature = signature_of(model);
  for (ModelInput& input : inputs) {
    const auto edge = std::ranges::find(signature->states, input.name, &StateEdge::input);
    if (edge != signature->states.end() && !edge->is_cache && input.carried_from.empty() && !input.constant)
      input.carried_from = edge->output;
  }
  return inputs;
}

double power_of(const Tensor& tensor) {
  double power = 0;
  for (const double element : to_floats(tensor)) power += element * element;
  return power;
}

double power_of_difference(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return INFINITY;
  const Tensor left = cast(a, DType::fp32), right = cast(b, DType::fp32);
  const std::span<const float> x = left.values<float>(), y = right.values<float>();
  double power = 0;
  for (size_t at = 0; at < x.size(); ++at) power += std::pow(double{x[at]} - y[at], 2);
  return power;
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
