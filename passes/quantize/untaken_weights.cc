#include "passes/quantize/untaken_weights.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "passes/quantize/candidates.h"
#include "passes/untaken_branches.h"

namespace mpconvert {
namespace {

// Of normally distributed weights: 6 dB for each bit of precision. An integer grid loses 6 to their peaks, and a
// float's relative steps gain 7.
double usual_sqnr_db(DType format) {
  const int bits = info(format).bits;
  if (is_integer(format)) return (6.02 * bits) - 6;
  const int significand = format == DType::fp16 ? 11 : bits / 2;  // half the bits in bf16, fp8 and fp4
  return (6.02 * significand) + 7;
}

}  // namespace

void widen_untaken_weights(const Model& prepared, const ModelStatistics* statistics, double least_sqnr_db, Plan& plan) {
  const UntakenBranches branches(prepared, statistics);
  std::map<const Graph*, std::vector<const Node*>> layers;
  for (const Node* node : prepared.graph->all_nodes()) {
    if (has_trait(*node, kLinearLayer) && branches.hold(*node) && plan.nodes.contains(node->name))
      layers[&node->graph()].push_back(node);
  }
  const auto is_shared = [&](const Value* input) {
    return input && input->constant && input->constant->shape().size() > 1 &&
           std::ranges::any_of(input->uses(), [&](const Use& use) { return !branches.hold(*use.node); });
  };
  for (const auto& [graph, nodes] : layers) {
    const double needed_db = least_sqnr_db + (10 * std::log10(nodes.size()));  // their noise adds up
    for (const Node* node : nodes) {
      NodePlan& entry = plan.nodes.at(node->name);
      if (entry.pinned || std::ranges::any_of(node->inputs(), is_shared)) continue;
      while (entry.scheme.weights != DType::undefined && usual_sqnr_db(entry.scheme.weights) < needed_db &&
             promote(entry, *node, plan))
        entry.reason = cat(kUntakenReason, ", so its weights are as fine as the budget may need");
    }
  }
}

}  // namespace mpconvert
