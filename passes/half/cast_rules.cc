// Rules about where the Casts fall: none around nodes that gain nothing, and none inside a sequence.
#include <algorithm>
#include <unordered_set>

#include "core/disjoint_sets.h"
#include "graph/traits.h"
#include "passes/half/planner.h"
#include "passes/half/slots.h"

namespace mpconvert {
namespace {

bool is_float_activation(const Value* value) { return value && !value->constant && is_compute_float(value->dtype()); }

// Whether 16 bits save real work or space here.
bool pays_for_casts(const HalfPlanner& planner, const Node& node) {
  if (has_trait(node, kLinearLayer) || planner.entry(&node)->pinned || native_dtype(node) == planner.dtype) return true;
  constexpr int64_t kLargeConstant = 1024;  // elements: it saves 2 kB, far more than two Casts take
  return std::any_of(node.inputs().begin(), node.inputs().end(), [](const Value* input) {
    return input && input->constant && is_compute_float(input->dtype()) && input->constant->size() >= kLargeConstant;
  });
}

struct Neighbours {
  int wide = 0, reduced = 0;
};

Neighbours producers_of(const HalfPlanner& planner, const Node& node) {
  Neighbours found;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (!is_float_activation(node.input(i)) || input_slot(node, i, planner.model.opset()) != Slot::follows) continue;
    const Node* producer = node.input(i)->producer();
    ++(planner.is_reduced(producer ? producer : node.input(i)->graph().parent()) ? found.reduced : found.wide);
  }
  return found;
}

Neighbours readers_of(const HalfPlanner& planner, const Node& node) {
  Neighbours found;
  for (const Value* output : node.outputs()) {
    if (!is_float_activation(output)) continue;
    if (output->is_output()) ++(planner.is_reduced(node.graph().parent()) ? found.reduced : found.wide);
    for (const Use& use : output->uses()) {
      if (!has_trait(*use.node, kReadsShape)) ++(planner.is_reduced(use.node) ? found.reduced : found.wide);
    }
  }
  return found;
}

// Moving fp32 data toward an fp32 reader in 16 bits would round it for nothing.
void keep_moves_between_wide_nodes(const HalfPlanner& planner) {
  std::unordered_set<const Node*> fed_wide, fed_only_wide, read_wide;
  for (const Node* node : planner.nodes) {
    if (!planner.is_reduced(node) || !has_trait(*node, kMovesData) || pays_for_casts(planner, *node)) continue;
    Neighbours producers = producers_of(planner, *node);
    for (const Value* input : node->inputs()) {
      if (!is_float_activation(input)) continue;
      producers.wide += fed_wide.contains(input->producer());
      producers.reduced -= fed_only_wide.contains(input->producer());
    }
    if (producers.wide > 0) fed_wide.insert(node);
    if (producers.wide > 0 && producers.reduced <= 0) fed_only_wide.insert(node);
  }
  for (auto node = planner.nodes.rbegin(); node != planner.nodes.rend(); ++node) {
    if (!fed_wide.contains(*node)) continue;
    const Neighbours readers = readers_of(planner, **node);
    if (readers.reduced == 0 || (readers.wide > 0 && fed_only_wide.contains(*node)))
      planner.keep(**node, "only moves fp32 data");
  }
}

}  // namespace

void remove_islands(const HalfPlanner& planner) {
  keep_moves_between_wide_nodes(planner);
  DisjointSets<Node> islands;
  const auto connect = [&](const Node* node, const Value* value) {
    if (!is_float_activation(value)) return;
    const Node* source = value->producer() ? value->producer() : value->graph().parent();
    if (planner.is_reduced(source)) islands.join(source, node);
  };
  for (const Node* node : planner.nodes) {
    if (!planner.is_reduced(node)) continue;
    for (const Value* input : node->inputs()) connect(node, input);
    for (const Graph* subgraph : node->subgraphs()) {
      for (const Value* output : subgraph->outputs()) connect(node, output);
    }
  }
  std::unordered_set<const Node*> worthwhile;
  for (const Node* node : planner.nodes) {
    if (planner.is_reduced(node) && pays_for_casts(planner, *node)) worthwhile.insert(islands.leader(node));
  }
  for (const Node* node : planner.nodes) {
    if (!worthwhile.contains(islands.leader(node))) planner.keep(*node, "too cheap to be worth the Casts around it");
  }
}

void settle_sequences(const HalfPlanner& planner) {
  DisjointSets<Node> groups;
  std::vector<const Node*> members, blockers;
  for (const Value* value : planner.model.graph->all_values()) {
    if (value->type.kind == ValueType::Kind::tensor || !is_compute_float(value->dtype())) continue;
    const size_t first = members.size();
    if (value->producer()) members.push_back(value->producer());
    for (const Use& use : value->uses()) members.push_back(use.node);
    for (size_t i = first; i < members.size(); ++i) {
      groups.join(members[first], members[i]);
      const bool is_interface = value->is_input() || value->is_output() || has_trait(*members[i], kControlFlow);
      if (is_interface || !planner.is_reduced(members[i])) blockers.push_back(members[i]);
    }
  }
  std::unordered_set<const Node*> blocked;
  for (const Node* node : blockers) blocked.insert(groups.leader(node));
  for (const Node* node : members) {
    NodePlan* entry = planner.entry(node);
    if (!entry || has_trait(*node, kControlFlow)) continue;
    entry->pinned = false;
    if (blocked.contains(groups.leader(node))) planner.keep(*node, "a sequence keeps one element type");
    // Nothing may split the group later.
    entry->pinned = true;
  }
}

}  // namespace mpconvert
