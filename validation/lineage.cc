#include "validation/lineage.h"

#include <algorithm>

#include "core/text.h"
#include "graph/edit.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

bool keeps_all_elements(const Node& node) { return has_trait(node, kRearranges | kCasts); }

bool is_read_whole(const Value& value, const std::unordered_set<const Node*>& live) {
  return std::ranges::any_of(value.uses(), [&](const Use& use) {
    if (!live.contains(use.node)) return false;
    if (keeps_all_elements(*use.node) || use.node->is_any({"Concat", "Expand", "Tile"})) {
      return use.node->output() && is_read_whole(*use.node->output(), live);
    }
    return !has_trait(*use.node, kMovesData | kReadsShape);
  });
}

size_t count_narrow_values(const Value& output) {
  size_t count = 0;
  for (const Node* node : ancestors_of({&output})) {
    count += std::ranges::count_if(node->inputs(), [](const Value* input) {
      return input && (is_float(input->dtype()) || is_integer(input->dtype())) && info(input->dtype()).bits < 32;
    });
  }
  return count;
}

}  // namespace

std::unordered_set<const Node*> ancestors_of(std::vector<const Value*> values) {
  std::unordered_set<const Node*> seen;
  while (!values.empty()) {
    const Node* node = values.back() ? values.back()->producer() : nullptr;
    values.pop_back();
    if (!node || !seen.insert(node).second) continue;
    values.insert(values.end(), node->inputs().begin(), node->inputs().end());
    for (const Graph* graph : node->subgraphs()) {
      values.insert(values.end(), graph->outputs().begin(), graph->outputs().end());
    }
  }
  return seen;
}

bool feeds_nodes(const Value& output, const std::unordered_set<const Node*>& live) {
  const Value* source = &output;
  while (source->producer() && keeps_all_elements(*source->producer())) source = source->producer()->input(0);
  const Node* node = source->producer();
  const bool is_state = node && has_trait(*node, kLinearLayer) && node->output() && node->output() != source;
  return is_read_whole(*source, live) || (is_state && is_read_whole(*node->output(), live));
}

bool lies_behind_reduced_nodes(const Value& original, const Value& converted) {
  return count_narrow_values(converted) > count_narrow_values(original);
}

bool is_random(const std::vector<const Value*>& outputs) {
  return std::ranges::any_of(ancestors_of(outputs), [](const Node* node) {
    const bool drops = node->is("Dropout") && node->input(2) && scalar_constant(node->input(2)) != 0.0;
    return drops || has_trait(*node, kRandom);
  });
}

std::vector<const Graph*> computing_branches(const Model& model) {
  std::vector<const Graph*> branches;
  for (const Graph* graph : model.graph->all_graphs()) {
    const bool computes = graph->parent() && std::ranges::any_of(graph->all_nodes(), [](const Node* node) {
                            return node->output() && is_float(node->output()->dtype()) && node->subgraphs().empty() &&
                                   !has_trait(*node, kMovesData | kReadsShape);
                          });
    if (computes) branches.push_back(graph);
  }
  return branches;
}

std::string describe_branch(const Graph& branch) {
  const Node& node = *branch.parent();
  const char* which = !node.is("If")                            ? "branch in the body"
                      : node.subgraph("then_branch") == &branch ? "then_branch"
                                                                : "else_branch";
  return cat("the ", which, " of ", node);
}

}  // namespace mpconvert
