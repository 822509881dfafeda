#include "gradients/activity.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "gradients/rule.h"
#include "graph/edit.h"

namespace mpconvert {
namespace {

using ValueSet = std::unordered_set<const Value*>;

bool is_tensor(const Value& value) {
  using enum ValueType::Kind;
  return value.type.kind == tensor || value.type.kind == optional_tensor || value.type.kind == unknown;
}

bool may_be_float(const Value& value) { return is_float(value.dtype()) || value.dtype() == DType::undefined; }

// Each If follows the nodes of its branches. The bodies of other nodes are left out.
void list_nodes(const Graph& graph, std::vector<const Node*>& nodes) {
  for (const Node* node = graph.first_node(); node; node = node->next()) {
    if (node->is("If")) {
      for (const Graph* branch : node->subgraphs()) list_nodes(*branch, nodes);
    }
    nodes.push_back(node);
  }
}

// What an output's gradient may flow to.
std::vector<Value*> sources_of(const Node& node, size_t output) {
  if (has_trait(node, kReadsShape)) return {};
  if (!node.is("If")) return Region(node).arguments;
  std::vector<Value*> results;
  for (const Graph* branch : node.subgraphs()) results.push_back(branch->outputs().at(output));
  return results;
}

// Integers have gradients where they are the codes of quantized values.
bool takes_gradient(const Node& node, size_t output, const ValueSet& varied) {
  const Value& value = *node.output(output);
  if (!is_tensor(value)) return false;
  if (may_be_float(value)) return true;
  const bool moves_codes =
      has_trait(node, kMovesData) && varied.contains(node.input(0)) && node.input(0)->dtype() == value.dtype();
  return output == 0 && (has_trait(node, kQuantized) || moves_codes);
}

bool any_in(const std::vector<Value*>& values, const ValueSet& set) {
  return std::ranges::any_of(values, [&](const Value* value) { return set.contains(value); });
}

void gather_region(const Node& node, Region& region, ValueSet& seen) {
  for (Value* value : distinct_arguments(node)) {
    if (!seen.insert(value).second) continue;
    if (is_tensor(*value)) {
      region.arguments.push_back(value);
    } else if (value->producer() && std::ranges::count(region.nodes, value->producer()) == 0) {
      gather_region(*value->producer(), region, seen);
    }
  }
  region.nodes.push_back(&node);
}

}  // namespace

Region::Region(const Node& last) {
  ValueSet seen;
  gather_region(last, *this, seen);
}

Activity::Activity(const Model& model, const std::vector<std::string>& roots, const WatchList& wanted)
    : model_(model), plan_(plan_model(model, {}, {})) {
  for (const Slot& slot : plan_->slots) {
    if (slot.value && slot.constant) constants_[slot.value] = &*slot.constant;
  }
  for (const std::string& name : roots) roots_[name] = nullptr;
  for (const Value* value : model.graph->all_values()) {
    if (&value->graph() == model.graph.get() && roots_.contains(value->name)) roots_[value->name] = value;
  }
  ValueSet useful;
  for (const auto& [name, value] : roots_) {
    if (!value) throw InputError("the main graph has no value ", quote(name));
    record(value).root = true;
    useful.insert(value);
  }

  std::vector<const Node*> nodes;
  list_nodes(*model.graph, nodes);
  ValueSet activations, varied;
  const auto consider = [&](const Value* value, bool is_activation) {
    if (is_activation) activations.insert(value);
    if (!is_tensor(*value) || !may_be_float(*value) || !wanted || !wanted(*value)) return;
    record(value).wanted = true;
    if (is_activation) varied.insert(value);
  };
  for (const Value* input : model.graph->required_inputs()) consider(input, true);
  for (const Node* node : nodes) {
    if (node->is("If") && !constant(node->input(0))) record(node->input(0)).kept = true;
    const bool is_activation = has_trait(*node, kRandom) || any_in(distinct_arguments(*node), activations);
    for (size_t index = 0; index < node->outputs().size(); ++index) {
      if (!node->output(index)) continue;
      consider(node->output(index), is_activation);
      if (takes_gradient(*node, index, varied) && any_in(sources_of(*node, index), varied))
        varied.insert(node->output(index));
    }
  }
  for (const Node* node : std::views::reverse(nodes)) {
    for (size_t index = 0; index < node->outputs().size(); ++index) {
      if (!useful.contains(node->output(index)) || !varied.contains(node->output(index))) continue;
      for (const Value* source : sources_of(*node, index)) useful.insert(source);
    }
  }
  for (const Value* value : model.graph->all_values()) {
    if (varied.contains(value) && useful.contains(value)) record(value).active = true;
  }
  for (const Node* node : nodes) record_around(*node);
}

void Activity::record_around(const Node& node) {
  const auto active = [&](const Value* value) { return is_active(value); };
  if (node.is("If") || std::ranges::none_of(node.outputs(), active)) return;
  const std::vector<Value*> arguments = Region(node).arguments;
  if (std::ranges::none_of(arguments, active)) return;
  const Rule* rule = find_rule(node);
  bool keeps_inputs = !rule || rule->reads & kReadsInputs;
  for (size_t index = 0; rule && index < node.inputs().size(); ++index)
    keeps_inputs |= rule->leaves_to_probe(index) && active(node.input(index));
  const auto active_inputs = std::ranges::count_if(node.inputs(), active);
  for (const Value* value : arguments) {
    if (constant(value)) continue;
    record(value).kept |=
        keeps_inputs || !active(value) || (rule->reads & kReadsOtherInputs && active_inputs > 1) ||
        (rule->reads & kReadsLaterInputs && std::ranges::count(node.inputs(), value) > (value == node.input(0)));
  }
  for (const Value* value : node.outputs()) {
    if (value && is_tensor(*value)) record(value).kept |= rule && rule->reads & kReadsOutputs;
  }
}

const ValueUse* Activity::find(const Value* value) const {
  const auto found = uses_.find(value);
  return found == uses_.end() ? nullptr : &found->second;
}

const Weight* Activity::constant(const Value* value) const {
  if (value->constant) return &*value->constant;
  const auto found = constants_.find(value);
  return found == constants_.end() ? nullptr : found->second;
}

}  // namespace mpconvert
