#include "search/prober.h"

#include <algorithm>
#include <cmath>

#include "graph/edit.h"

namespace mpconvert {
namespace {

// In estimated seconds for one sample. Below it, rewriting the graph takes as long as a probe that ends at a waist.
constexpr double kCostlySample = 0.05;

using ValueIndex = std::unordered_map<std::string, Value*>;

ValueIndex index_values(const Model& model) {
  ValueIndex index;
  for (Value* value : model.graph->all_values()) index.emplace(value->name, value);
  return index;
}

const Node* outermost(const Node* node) {
  while (node->graph().parent()) node = node->graph().parent();
  return node;
}

std::unordered_map<const Node*, size_t> find_heads(const Graph& graph) {
  std::unordered_map<const Node*, size_t> heads;
  const auto reach = [&](const Value* value, size_t head) {
    if (!value || !value->producer()) return;
    const auto [entry, is_new] = heads.emplace(value->producer(), head);
    if (entry->second != head) entry->second = Prober::kTrunk;
  };
  for (size_t index = 0; index < graph.outputs().size(); ++index) reach(graph.outputs()[index], index);
  const std::vector<Node*> nodes = graph.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const size_t head = heads.emplace(*node, Prober::kTrunk).first->second;
    for (const auto& values : {(*node)->inputs(), captured_values(**node)}) {
      for (const Value* value : values) reach(value, head);
    }
  }
  return heads;
}

// The nearest computed float before an output that is none, if the original has it too.
std::string decided_from(const Value& output, const ValueIndex& original) {
  constexpr size_t kFarthest = 32;  // values; a decoder of boxes or classes has fewer
  std::vector<const Value*> open{&output};
  for (size_t at = 0; at < std::min(open.size(), kFarthest); ++at) {
    const Node* node = open[at]->producer();
    if (!node) continue;
    if (is_float(open[at]->dtype()) && original.contains(open[at]->name)) return open[at]->name;
    std::copy_if(node->inputs().begin(), node->inputs().end(), std::back_inserter(open),
                 [](const Value* input) { return input != nullptr; });
  }
  return output.name;
}

std::vector<std::string> find_measured(const SearchInput& input) {
  std::vector<std::string> names;
  const ValueIndex original = index_values(input.original);
  for (const Value* output : input.prepared.graph->outputs()) names.push_back(decided_from(*output, original));
  return names;
}

Model with_outputs(const Model& model, const std::vector<std::string>& names) {
  Model copy = model.clone();
  const ValueIndex values = index_values(copy);
  for (const std::string& name : names) {
    const std::vector<Value*>& outputs = copy.graph->outputs();
    Value* value = values.at(name);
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
      trials_(prepared_, input.context.settings, input.context.run, reference_, samples),
      heads_(find_heads(*input.prepared.graph)) {
  for (size_t channel = 0; channel < channels.size(); ++channel) {
    for (const size_t head : {channels.output_of(channel), kTrunk}) reach_[head].push_back(channel);
  }
  const bool is_half_precision = is_half(requested_scheme(input.context.settings).compute);
  if (effort.seconds_for(1) >= kCostlySample && !is_half_precision) stages_ = Stages(*input.prepared.graph);
}

const PerChannel& Prober::set_base(PrecisionPlan plan) {
  base_ = std::move(plan);
  trials_.set_base(base_);
  waists_.assign(stages_.size(), {});
  return base_noise_ = noise(base_);
}

PerChannel Prober::noise(const PrecisionPlan& plan, size_t stage) {
  if (stage == Stages::kNone) return noise(plan);
  Waist& waist = waists_[stage];
  const std::string& name = stages_.waist(stage).name;
  const std::vector<Tensor> changed = trials_.run_until(plan, samples_, name);
  if (waist.exact.empty()) waist.exact = trials_.run_until(base_, samples_, name);
  double there = changed.size() == waist.exact.size() && !changed.empty() ? 0 : NAN;
  for (size_t at = 0; at < changed.size() && !std::isnan(there); ++at)
    there += stages_.noise(stage, waist.exact[at], changed[at]);
  if (!std::isfinite(there) || waist.gain.empty()) {
    const PerChannel measured = noise(plan);
    for (size_t at = 0; at < measured.size() && std::isnormal(there) && highest(measured) < kRuinedNoise; ++at)
      waist.gain.push_back(std::max(measured[at] - base_noise_[at], 0.0) / there);
    return measured;
  }
  effort_.spend(static_cast<double>(samples_.size()) / static_cast<double>(stages_.size()));
  PerChannel estimate = base_noise_;
  for (size_t at = 0; at < estimate.size(); ++at) estimate[at] += waist.gain[at] * there;
  return estimate;
}

size_t Prober::head_of(const Node& node) const { return measured_.size() > 1 ? heads_.at(outermost(&node)) : kTrunk; }

std::vector<std::vector<size_t>> Prober::share_runs(const std::vector<size_t>& heads) {
  std::vector<std::vector<size_t>> alone, shared;
  std::map<size_t, size_t> seen;
  for (size_t change = 0; change < heads.size(); ++change) {
    if (heads[change] == kTrunk) {
      alone.push_back({change});
      continue;
    }
    const size_t run = seen[heads[change]]++;
    (run < shared.size() ? shared[run] : shared.emplace_back()).push_back(change);
  }
  alone.insert(alone.end(), shared.begin(), shared.end());
  return alone;
}

PerChannel Prober::noise(const PrecisionPlan& plan) {
  effort_.spend(static_cast<double>(samples_.size()));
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
  for (size_t at = 0; at < others; ++at)
    order[worst + at] = order[worst + (order.size() - worst) * (2 * at + 1) / (2 * others)];
  order.resize(count);
  std::sort(order.begin(), order.end());
  return order;
}

}  // namespace mpconvert
