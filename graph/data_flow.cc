#include "graph/data_flow.h"

#include <algorithm>
#include <unordered_map>

namespace mpconvert {

MovedFrom::MovedFrom(const Value& value) {
  std::vector<const Value*> open{&value};
  while (!open.empty()) {
    const Value* at = open.back();
    open.pop_back();
    if (!path.insert(at).second) continue;
    const Node* node = at->producer();
    const size_t before = open.size();
    if (node && node->is("If")) {
      const size_t index = std::ranges::find(node->outputs(), at) - node->outputs().begin();
      for (const Graph* branch : node->subgraphs()) {
        if (index < branch->outputs().size()) open.push_back(branch->outputs()[index]);
      }
    } else if (node && has_trait(*node, kMovesData | kCasts) && !has_trait(*node, kRanks | kMaxPool)) {
      const bool has_one_source = has_trait(*node, kSelects | kCasts);
      for (const Value* input : node->inputs()) {
        if (input && is_float(input->dtype())) open.push_back(input);
        if (has_one_source) break;
      }
    }
    if (open.size() == before) sources.insert(at);
  }
}

ValueSet downstream_of(const Graph& main_graph, const std::vector<const Value*>& values, Traits stops) {
  std::unordered_multimap<const Value*, std::pair<const Node*, size_t>> results;  // of subgraphs
  for (const Graph* graph : main_graph.all_graphs()) {
    for (size_t index = 0; graph->parent() && index < graph->outputs().size(); ++index)
      results.emplace(graph->outputs()[index], std::pair(graph->parent(), index));
  }
  ValueSet reached;
  std::vector<const Value*> open;
  const auto reach = [&](const Value* value) {
    if (value && reached.insert(value).second) open.push_back(value);
  };
  const auto reach_all = [&](const Node& node) {
    std::ranges::for_each(node.outputs(), reach);
    for (const Graph* body : node.subgraphs()) std::ranges::for_each(body->inputs(), reach);
  };
  std::ranges::for_each(values, reach);
  while (!open.empty()) {
    const Value* value = open.back();
    open.pop_back();
    for (const Use& use : value->uses()) {
      if (!has_trait(*use.node, stops | kReadsShape)) reach_all(*use.node);
    }
    for (auto [result, end] = results.equal_range(value); result != end; ++result) {
      const auto [parent, index] = result->second;
      parent->is("If") ? reach(parent->output(index)) : reach_all(*parent);
    }
  }
  return reached;
}

}  // namespace mpconvert
