#include "search/local_errors.h"

#include <algorithm>
#include <cmath>

#include "calibration/statistics.h"
#include "core/cast.h"
#include "graph/edit.h"
#include "graph/traits.h"
#include "validation/compare.h"

namespace mpconvert {
namespace {

// What a mask is cut to in fp16, where it would be infinite. Two of them still add up to a finite one.
constexpr float kHalfMask = 1e4F;

Value* before_rounding(Value* value) {
  const Node* last = value->producer();
  const Node* first = last->is("DequantizeLinear") ? last->input(0)->producer() : nullptr;
  return first && first->is("QuantizeLinear") && first->input(0)->producer() ? first->input(0) : value;
}

Tensor scaled(const Tensor& tensor, float scale, float mask) {
  Tensor result = tensor.clone();
  for (float& element : result.mutable_values<float>()) {
    const bool is_mask = std::isfinite(mask) && element <= -kMaskMagnitude && std::isfinite(element);
    element = is_mask ? -mask : element * scale;
  }
  return result;
}

// The tensor as the converted model would hold it in `value`.
Tensor held_as(const Tensor& exact, const Value& value) {
  const bool is_narrow = value.dtype() == DType::fp16;
  if (!is_narrow && value.scale == 1) return cast(exact, value.dtype());
  return cast(scaled(exact, value.scale, is_narrow ? kHalfMask : INFINITY), value.dtype());
}

}  // namespace

bool is_decision(const Node& node) {
  const auto varies = [](const Value* input) { return input && input->producer() && is_float(input->dtype()); };
  const auto is_discrete = [](const Value* output) {
    return output && (is_integer(output->dtype()) || output->dtype() == DType::boolean);
  };
  return !has_trait(node, kReadsShape | kControlFlow | kQuantized) && std::ranges::any_of(node.inputs(), varies) &&
         (has_trait(node, kRounds) || std::ranges::any_of(node.outputs(), is_discrete));
}

LocalErrors::LocalErrors(const Model& converted, const Branches& branches, const std::set<std::string>& cuts,
                         const Feed& exact, const std::vector<Probe>& probes, const RunSettings& settings)
    : model_(with_branches_inlined(converted, branches)), outputs_(probes.size()) {
  Graph& graph = *model_.graph;
  // Of the values that stand for one, the first is the result, and the others are its copies in other types.
  std::map<std::string, Value*> counterparts;
  for (const Node* node : graph.nodes()) {
    for (Value* output : node->outputs()) {
      const auto found = output ? exact.find(output->origin_name()) : exact.end();
      if (found != exact.end() && is_float(output->dtype()) == is_float(found->second.dtype()))
        counterparts.emplace(found->first, output);
    }
  }
  std::vector<Value*> results;
  for (size_t at = 0; at < probes.size(); ++at) {
    const auto found = counterparts.find(probes[at].value);
    if (found == counterparts.end()) continue;
    Value* unrounded = before_rounding(found->second);
    if (probes[at].after_rounding && unrounded == found->second) continue;
    outputs_[at] = results.size();
    results.push_back(probes[at].after_rounding ? found->second : unrounded);
  }
  if (results.empty()) return;

  std::vector<Value*> inputs = graph.inputs();
  for (const auto& [name, counterpart] : counterparts) {
    if (!cuts.contains(name)) continue;
    Value* result = before_rounding(counterpart);
    Value* given = graph.add_value(graph.unique_value_name(name + "_exact"), result->type);
    given->origin = name;
    given->scale = counterpart->scale;
    result->scale = counterpart->scale;
    result->replace_uses_with(given);
    fed_.push_back(given);
    inputs.push_back(given);
  }
  // The list of outputs can't shrink, so the last result fills it.
  for (size_t at = 0; at < std::max(results.size(), graph.outputs().size()); ++at)
    graph.set_output(at, results[std::min(at, results.size() - 1)]);
  graph.set_inputs(inputs);
  remove_dead_nodes(graph);
  const auto is_unread = [](const Value* input) { return input->uses().empty(); };
  std::erase_if(fed_, is_unread);
  std::erase_if(inputs, is_unread);
  graph.set_inputs(inputs);
  interpreter_.emplace(model_, settings);
}

std::vector<Tensor> LocalErrors::run(const Feed& feed, const Feed& exact, uint64_t sample) const {
  std::vector<Tensor> found(outputs_.size());
  if (!interpreter_) return found;
  Feed inputs;
  for (const Value* input : model_.graph->inputs()) {
    if (const auto given = feed.find(input->name); given != feed.end()) inputs.insert(*given);
  }
  inputs = feed_for(model_, std::move(inputs));
  for (const Value* value : fed_) inputs[value->name] = held_as(exact.at(value->origin), *value);
  const std::vector<Datum> outputs = interpreter_->run(inputs, nullptr, sample);
  for (size_t at = 0; at < found.size(); ++at) {
    if (!outputs_[at]) continue;
    found[at] = cast(outputs[*outputs_[at]].tensor, DType::fp32);
    const float scale = model_.graph->outputs()[*outputs_[at]]->scale;
    if (scale != 1) found[at] = scaled(found[at], 1 / scale, INFINITY);
  }
  return found;
}

}  // namespace mpconvert
