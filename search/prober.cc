#include "search/prober.h"

#include <algorithm>

namespace mpconvert {
namespace {

Value* find_value(const Model& model, const std::string& name) {
  const std::vector<Value*> values = model.graph->all_values();
  const auto found = std::find_if(values.begin(), values.end(), [&](Value* value) { return value->name == name; });
  return found == values.end() ? nullptr : *found;
}

// The nearest computed float before an output that is none, if the original has it too.
std::string decided_from(const Value& output, const Model& original) {
  constexpr size_t kFarthest = 32;  // values; a decoder of boxes or classes has fewer
  std::vector<const Value*> open{&output};
  for (size_t at = 0; at < std::min(open.size(), kFarthest); ++at) {
    const Node* node = open[at]->producer();
    if (!node) continue;
    if (is_float(open[at]->dtype()) && find_value(original, open[at]->name)) return open[at]->name;
    std::copy_if(node->inputs().begin(), node->inputs().end(), std::back_inserter(open),
                 [](const Value* input) { return input != nullptr; });
  }
  return output.name;
}

std::vector<std::string> find_measured(const SearchInput& input) {
  std::vector<std::string> names;
  for (const Value* output : input.prepared.graph->outputs()) names.push_back(decided_from(*output, input.original));
  return names;
}

Model with_outputs(const Model& model, const std::vector<std::string>& names) {
  Model copy = model.clone();
  for (const std::string& name : names) {
    const std::vector<Value*>& outputs = copy.graph->outputs();
    Value* value = find_value(copy, name);
    if (std::find(outputs.begin(), outputs.end(), value) == outputs.end())
      copy.graph->set_output(outputs.size(), value);
  }
  return copy;
}

}  // namespace

Prober::Prober(const SearchInput& input, const Channels& channels, const DatasetPtr& samples, Effort& effort)
    : channels_(channels),
      effort_(effort),
      measured_(find_measured(input)),
      original_(with_outputs(input.original, measured_)),
      prepared_(with_outputs(input.prepared, measured_)),
      samples_(choose_indices(samples->size(), samples->size(), 0)),
      reference_(original_, samples, input.context.run),
      trials_(prepared_, input.context.settings, input.context.run, reference_, samples) {}

PerChannel Prober::noise(const PrecisionPlan& plan) {
  effort_.spend(samples_.size());
  const Validation all = reference_.conclude(trials_.run(plan, samples_));
  Validation validation;
  for (const std::string& name : measured_) {
    validation.outputs.push_back(*std::find_if(all.outputs.begin(), all.outputs.end(),
                                               [&](const OutputResult& output) { return output.name == name; }));
  }
  return channels_.noise(validation);
}

std::vector<size_t> telling_samples(const std::vector<SampleErrors>& errors, const Channels& channels,
                                    const PerChannel& loads, size_t count) {
  std::vector<double> weights(errors.front().size());
  for (size_t channel = 0; channel < channels.size(); ++channel) weights[channels.output_of(channel)] += loads[channel];
  std::vector<size_t> order = order_by_noise(errors, weights);
  count = std::min(count, order.size());
  const size_t worst = (count + 1) / 2, others = count - worst;
  for (size_t at = 0; at < others; ++at) order[worst + at] = order[worst + (order.size() - worst) * at / others];
  order.resize(count);
  std::sort(order.begin(), order.end());
  return order;
}

}  // namespace mpconvert
