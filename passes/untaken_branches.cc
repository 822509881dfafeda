#include "passes/untaken_branches.h"

#include <algorithm>

namespace mpconvert {
namespace {

// False too if it has nothing that the statistics would have recorded.
bool never_ran(const Graph& graph, const ModelStatistics& statistics) {
  bool would_show = false;
  for (const Node* node : graph.all_nodes()) {
    if (statistics.multiply_adds.contains(node->name)) return false;
    would_show |= has_trait(*node, kLinearLayer);
    for (const Value* output : node->outputs()) {
      if (!output || output->type.kind != ValueType::Kind::tensor || output->dtype() != DType::fp32) continue;
      if (statistics.find(output->name)) return false;
      would_show |= !statistics.tensors.empty();
    }
  }
  return would_show;
}

// As exporters guard a Squeeze: both branches hand on the same elements, which were observed.
bool gives_nothing_new(const Graph& branch, size_t index) {
  if (!branch.parent()->is("If") || index >= branch.outputs().size()) return false;
  ValueSet seen;
  for (const Graph* other : branch.parent()->subgraphs()) {
    if (other != &branch && index < other->outputs().size()) seen = MovedFrom(*other->outputs()[index]).sources;
  }
  return std::ranges::all_of(MovedFrom(*branch.outputs()[index]).sources, [&](const Value* source) {
    return seen.contains(source) || (source->constant && source->constant->size() == 0);
  });
}

}  // namespace

UntakenBranches::UntakenBranches(const Model& model, const ModelStatistics* statistics) : graph_(*model.graph) {
  for (const Graph* graph : statistics ? graph_.all_graphs() : std::vector<Graph*>{}) {
    const Node* parent = graph->parent();
    if (!parent || hold(*parent) || !never_ran(*graph, *statistics)) continue;
    for (const Node* node : graph->all_nodes()) nodes_.insert(node);
    for (size_t index = 0; index < parent->outputs().size(); ++index) {
      const Value* result = parent->output(index);
      if (result && is_float(result->dtype()) && !gives_nothing_new(*graph, index)) results_.push_back(result);
    }
  }
}

ValueSet UntakenBranches::unbounded_values(Traits bounding) const {
  return results_.empty() ? ValueSet() : downstream_of(graph_, results_, bounding);
}

}  // namespace mpconvert
