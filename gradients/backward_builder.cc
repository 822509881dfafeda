#include "gradients/backward_builder.h"

#include <algorithm>
#include <ranges>

#include "gradients/rule.h"
#include "graph/clone.h"
#include "graph/schema.h"

namespace mpconvert {

BackwardModel BackwardBuilder::build(const Feed& seeds) && {
  const Activity& activity = trace_.activity();
  result_.model.opsets = {{"", kBackwardOpset}, {std::string(kMicrosoftDomain), 1}};
  for (const auto& [name, seed] : seeds) {
    const Value* root = activity.roots().at(name);
    const Term input = needs_gradient(root) ? add_input(DType::fp32, seed.shape()) : Term();
    result_.seeds[name] = input.value;
    if (input) accumulate(root, emit("Identity", {input}));
  }
  const std::vector<const Node*> tape = trace_.tape();
  for (const Node* node : std::views::reverse(tape)) {
    if (std::ranges::none_of(node->outputs(), [&](const Value* value) { return gradients_.contains(value); })) continue;
    for (const Value* output : node->outputs()) report(output);
    differentiate(*node);
  }
  for (const Value* input : activity.model().graph->inputs()) report(input);
  result_.model.graph->set_inputs(std::move(inputs_));
  return std::move(result_);
}

void BackwardBuilder::differentiate(const Node& node) {
  if (const Graph* branch = taken_branch(node, trace_.branches())) {
    for (size_t index = 0; index < node.outputs().size(); ++index) {
      const Term passed = gradient(node.output(index));
      if (passed && needs_gradient(branch->outputs()[index])) accumulate(branch->outputs()[index], passed);
    }
    return;
  }
  std::vector<Value*> targets = Region(node).arguments;
  std::erase_if(targets, [&](const Value* value) { return !needs_gradient(value); });
  if (targets.empty() || has_trait(node, kReadsShape)) return;
  const Rule* rule = find_rule(node);
  if (!rule) return cut_at(node, targets, true);
  try {
    Vjp vjp(*this, node);
    rule->apply(vjp);
  } catch (const UnsupportedError&) {
    return cut_at(node, targets, false);
  }
  std::erase_if(targets, [&](const Value* value) {
    return std::ranges::none_of(value->uses(),
                                [&](const Use& use) { return use.node == &node && rule->leaves_to_probe(use.index); });
  });
  if (!targets.empty()) cut_at(node, targets, false);
}

void BackwardBuilder::cut_at(const Node& node, const std::vector<Value*>& targets, bool may_decompose) {
  Cut& cut = result_.cuts.emplace_back();
  const Model& model = trace_.activity().model();
  const Region region(node);
  if (may_decompose && region.nodes.size() == 1)
    cut.gradients = by_function_body(node, model.opset(), targets, settings_);
  cut.arguments = region.arguments;
  if (!cut.gradients) {
    std::erase_if(cut.arguments, [](const Value* value) { return value->constant.has_value(); });
    cut.gradients = by_probing(isolate_nodes(region.nodes, cut.arguments, model.opsets), targets, settings_);
  }
  for (const Value* output : node.outputs()) {
    if (gradient(output)) cut.seeds.emplace_back(output->name, emit("Identity", {gradient(output)}).value);
  }
  for (const Value* target : targets) {
    const Term input = add_input(DType::fp32, trace_.shape(target));
    cut.results.emplace_back(target->name, input.value);
    accumulate(target, emit("Identity", {input}));
  }
}

void BackwardBuilder::report(const Value* value) {
  if (gradient(value) && trace_.activity().find(value)->wanted)
    result_.told.emplace(gradient(value).value, value->name);
}

Term BackwardBuilder::add_input(DType dtype, const Shape& shape) {
  Graph& graph = *result_.model.graph;
  return {inputs_.emplace_back(graph.add_value(graph.unique_value_name("input"), ValueType::tensor(dtype, shape)))};
}

Term BackwardBuilder::forward_value(const Value* value) {
  Term term;
  if (const Weight* weight = trace_.activity().constant(value)) {
    term = {result_.model.graph->add_constant(value->name,
                                              is_half(weight->dtype()) ? weight->converted(DType::fp32) : *weight)};
  } else {
    const ValueRecord& record = trace_.record(value);
    if (record.datum.empty()) throw InternalError("value ", quote(value->name), " was not kept");
    Term& input = result_.kept[value];
    term = input = input ? input : add_input(record.dtype, record.shape);
  }
  return is_float(term.value->dtype()) ? as_float(term) : term;
}

Tensor BackwardBuilder::known(const Value* value) {
  return trace_.activity().constant(value) ? trace_.tensor(value) : result_.assumed[value] = trace_.tensor(value);
}

bool BackwardBuilder::needs_gradient(const Value* value) const {
  if (!trace_.activity().is_active(value)) return false;
  const ValueRecord& record = trace_.record(value);
  // Where inference left the type open, only the run tells.
  const bool is_number = value->dtype() == DType::undefined ? is_float(record.dtype) : record.dtype != DType::undefined;
  return is_number && element_count(record.shape) > 0;
}

Term BackwardBuilder::gradient(const Value* value) const {
  const auto found = gradients_.find(value);
  return found == gradients_.end() ? Term() : found->second;
}

void BackwardBuilder::accumulate(const Value* value, Term gradient) {
  Term& sum = gradients_[value];
  sum = sum + gradient;
}

}  // namespace mpconvert
