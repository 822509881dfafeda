#include "validation/first_fault.h"

#include <algorithm>
#include <set>

#include "validation/output_role.h"

namespace mpconvert {
namespace {

// A layer is wrong if it is at most this much better than the output. Layers up to twice as far carry the error on.
constexpr double kWrongWithinDb = 10;

size_t worst_output(const Validation& validation) {
  const auto key = [&](const OutputResult& output) {
    return std::tuple(output.standing == Standing::ignored, !validation.misses(output.name), output.error.sqnr_db);
  };
  const auto& outputs = validation.outputs;
  return std::min_element(outputs.begin(), outputs.end(), [&](auto& a, auto& b) { return key(a) < key(b); }) -
         outputs.begin();
}

// The layers from which a path of layers below `carries_db` leads to the output.
std::set<const LayerResult*> trace_back(const Value& output, const std::vector<LayerResult>& layers,
                                        double carries_db) {
  std::map<std::string, const LayerResult*> by_node;
  for (const LayerResult& layer : layers) by_node[layer.node] = &layer;
  std::set<const LayerResult*> reached;
  std::set<const Node*> seen;
  std::vector<const Value*> open{&output};
  while (!open.empty()) {
    const Node* node = open.back() ? open.back()->producer() : nullptr;
    open.pop_back();
    if (!node || !seen.insert(node).second) continue;
    if (const auto layer = by_node.find(node->name); layer != by_node.end()) {
      reached.insert(layer->second);
      // A joined value may look sound while one of its parts is not.
      if (layer->second->error.sqnr_db >= carries_db && carried_inputs(*node).empty()) continue;
    }
    open.insert(open.end(), node->inputs().begin(), node->inputs().end());
    for (const Graph* graph : node->subgraphs()) {
      open.insert(open.end(), graph->outputs().begin(), graph->outputs().end());
    }
  }
  return reached;
}

}  // namespace

const LayerResult* find_first_fault(const Model& original, const Validation& validation) {
  if (validation.outputs.empty()) return nullptr;
  const size_t worst = worst_output(validation);
  const OutputResult& output = validation.outputs[worst];
  double wrong_db = std::max(output.error.sqnr_db, 0.0) + kWrongWithinDb;
  const double carries_db = wrong_db + kWrongWithinDb;
  for (const Check& check : validation.checks) {
    if (check.output == output.name && check.metric == "min_sqnr_db") wrong_db = std::min(wrong_db, check.limit);
  }
  const std::set<const LayerResult*> reached =
      trace_back(*original.graph->outputs()[worst], validation.layers, carries_db);
  const LayerResult* poorest = nullptr;
  for (const LayerResult& layer : validation.layers) {
    if (!reached.contains(&layer)) continue;
    if (layer.error.sqnr_db < wrong_db) return &layer;
    if (!poorest || layer.error.sqnr_db < poorest->error.sqnr_db) poorest = &layer;
  }
  return poorest && poorest->error.sqnr_db < kSqnrLimitDb ? poorest : nullptr;
}

}  // namespace mpconvert
