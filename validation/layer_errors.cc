#include "validation/layer_errors.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/text.h"

namespace mpconvert {

std::unordered_set<std::string> node_names(const Model& model) {
  std::unordered_set<std::string> names;
  for (const Node* node : model.graph->all_nodes()) names.insert(node->name);
  return names;
}

void attribute_errors(const Model& measured, const Model& original, std::vector<LayerResult>& layers) {
  const std::unordered_set<std::string> known = node_names(original);
  std::erase_if(layers, [&](const LayerResult& layer) { return !known.contains(layer.node); });
  std::unordered_map<std::string, LayerResult*> by_node;
  for (LayerResult& layer : layers) by_node[layer.node] = &layer;

  std::unordered_map<const Value*, double> reached_db;
  for (const Node* node : measured.graph->all_nodes()) {
    double db = kSqnrLimitDb;
    for (const Value* input : node->inputs()) {
      if (const auto found = reached_db.find(input); found != reached_db.end()) db = std::min(db, found->second);
    }
    if (const auto layer = by_node.find(node->name); layer != by_node.end()) {
      // The result of an If or a Loop comes from layers that are measured themselves.
      layer->second->inherited_sqnr_db = node->subgraphs().empty() ? db : layer->second->error.sqnr_db;
      db = layer->second->error.sqnr_db;
    }
    for (const Value* output : node->outputs()) {
      if (output && is_float(output->dtype())) reached_db[output] = db;
    }
  }
}

std::string describe_layer(const LayerResult& layer) {
  return cat(layer.op_type, " node ", quote(layer.node), " (",
             layer.error.non_finite ? counted(layer.error.non_finite, "non-finite value")
                                    : cat(fixed(layer.error.sqnr_db, 1), " dB"),
             ')');
}

double added_noise(const LayerResult& layer) {
  // A smaller step is no more than a change in the signal's own power.
  constexpr double kLeastStepDb = 0.5;
  if (layer.error.sqnr_db > layer.inherited_sqnr_db - kLeastStepDb) return 0;
  return std::pow(10, -layer.error.sqnr_db / 10) - std::pow(10, -layer.inherited_sqnr_db / 10);
}

std::vector<const LayerResult*> noisiest_layers(const std::vector<LayerResult>& layers, size_t count) {
  std::vector<const LayerResult*> noisy;
  for (const LayerResult& layer : layers) {
    if (added_noise(layer) > 0) noisy.push_back(&layer);
  }
  std::ranges::stable_sort(noisy, std::greater(), [](const LayerResult* layer) { return added_noise(*layer); });
  noisy.resize(std::min(noisy.size(), count));
  return noisy;
}

}  // namespace mpconvert
