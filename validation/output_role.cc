#include "validation/output_role.h"

#include <algorithm>

#include "data/signature.h"
#include "graph/declared_shapes.h"
#include "validation/lineage.h"
#include "validation/metrics.h"
#include "validation/task_judge.h"

namespace mpconvert {
namespace {

using Kind = OutputRole::Kind;

void find_feeding_outputs(const Model& model, const Budget& budget, std::vector<OutputRole>& roles) {
  const std::vector<Value*>& outputs = model.graph->outputs();
  std::vector<const Value*> main_outputs;
  for (size_t index = 0; index < roles.size(); ++index) {
    if (!budget.ignores(roles[index].name) && !roles[index].is_state) main_outputs.push_back(outputs[index]);
  }
  if (main_outputs.empty() || roles.size() == 1) return;
  const std::unordered_set<const Node*> live = ancestors_of(main_outputs);
  for (size_t index = 0; index < roles.size(); ++index) {
    OutputRole& role = roles[index];
    role.feeds_others = role.is_state || feeds_nodes(*outputs[index], live);
    // A first step's keys and values have no input to pair with. They come from linear layers, as logits do.
    const auto shape = declared_type(*outputs[index]).shape;
    const bool has_heads = shape && shape->size() > 3 && role.class_axis != 1;
    if (role.feeds_others && role.kind == Kind::logits && !role.is_stated && (has_heads || role.is_state))
      role.kind = Kind::quantity;
  }
}

void choose_ranking_outputs(const Budget& budget, std::vector<OutputRole>& roles) {
  const bool shows_scores = std::ranges::any_of(roles, &OutputRole::holds_scores);
  for (OutputRole& role : roles) {
    const Limits& limits = budget.limits_of(role.name);
    if (!(limits.max_kl || limits.min_agreement || limits.max_accuracy_drop)) {
      role.ranks_classes = role.holds_scores() && !role.is_sigmoid;
    } else if (role.kind != Kind::identifiers && !role.selection) {
      // If the graph shows no scores, a budget on classes can only mean the outputs that there are.
      role.ranks_classes =
          role.holds_scores() || budget.outputs.contains(role.name) || (!shows_scores && !role.is_stated);
    }
  }
}

// A general limit whose metric suits no output can only mean the main outputs.
void choose_tallied_metrics(const Budget& budget, std::vector<OutputRole>& roles) {
  for (const Metric& metric : all_metrics()) {
    if (!metric.tally || (budget.task && &budget.task->metric() == &metric)) continue;
    const auto suits = [&](const OutputRole& role) { return metric.suits && metric.suits(role); };
    const bool suits_none = std::ranges::none_of(roles, suits);
    for (OutputRole& role : roles) {
      const bool limited = metric.limit && budget.limits_of(role.name).*metric.limit;
      const bool meant = budget.outputs.contains(role.name) || (suits_none && !role.feeds_others);
      if (!suits(role) && !(limited && meant)) continue;
      role.tallied.push_back(&metric);
      role.variable_length |= limited && metric.takes_any_length;
    }
  }
}

void choose_order_metrics(const Budget& budget, std::vector<OutputRole>& roles) {
  const auto suits = [](const OutputRole& role) { return role.is_score || role.is_embedding || role.holds_scores(); };
  const bool suits_none = std::ranges::none_of(roles, suits);
  for (OutputRole& role : roles) {
    const Limits& limits = budget.limits_of(role.name);
    role.limits_recall =
        limits.min_recall && (suits(role) || budget.outputs.contains(role.name) || (suits_none && !role.feeds_others));
    role.top_k = budget.top_k;
    if (role.ranks_classes || role.is_score) role.least_agreement = limits.min_agreement;
  }
}

}  // namespace

std::vector<OutputRole> find_output_roles(const Model& model, const Budget& budget) {
  const std::shared_ptr<const Signature> signature = signature_of(model);
  std::vector<OutputRole> roles;
  for (const Value* value : model.graph->outputs()) {
    // The search adds outputs of its own.
    const size_t index = roles.size();
    const bool is_known = index < signature->outputs.size() && signature->outputs[index].name == value->name;
    roles.push_back({is_known ? signature->outputs[index] : infer_meaning(*value)});
  }
  find_feeding_outputs(model, budget, roles);
  choose_ranking_outputs(budget, roles);
  choose_tallied_metrics(budget, roles);
  choose_order_metrics(budget, roles);
  return roles;
}

}  // namespace mpconvert
