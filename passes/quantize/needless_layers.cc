#include "passes/quantize/needless_layers.h"

#include "passes/simplify/patterns.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

bool weighs_by_softmax(const Node& node) {
  if (!node.is("MatMul") || node.constant_input(1)) return false;
  const Node* producer = node.input(0)->producer();
  while (producer && (has_trait(*producer, kSelects | kCasts) || find_row_scaling(*producer))) {
    producer = producer->input(0)->producer();
  }
  return producer && producer->is("Softmax");
}

// Most attention weights are below one step of a grid that must reach 1, so these MatMuls add much noise for
// their work.
bool is_attention_negligible(const Model& model, const ModelStatistics* statistics) {
  constexpr double kMostShare = 0.02;  // of the work: less than timing noise
  if (!statistics) return false;
  double all = 0, attention = 0;
  for (const Node* node : model.graph->all_nodes()) {
    const auto work = statistics->multiply_adds.find(node->name);
    if (work == statistics->multiply_adds.end()) continue;
    all += static_cast<double>(work->second);
    if (weighs_by_softmax(*node)) attention += static_cast<double>(work->second);
  }
  return attention < kMostShare * all;
}

}  // namespace

NeedlessLayers::NeedlessLayers(const Model& model, const PlanContext& context)
    : settings_(context.settings), negligible_attention_(is_attention_negligible(model, context.statistics)) {}

std::string_view NeedlessLayers::reason(const LinearLayer& linear, DType format) const {
  if (settings_.int8.quantize_all) return {};
  const TargetProfile& target = target_profile(settings_.target);
  if (const std::string_view why = target.no_gain(linear, format); !why.empty()) return why;
  const bool is_coarse = is_integer(format) && target.pairs != PairPlacement::everywhere;
  if (is_coarse && negligible_attention_ && weighs_by_softmax(*linear.node)) {
    return "attention weights lose much in 8 bits, and these MatMuls are under 2% of the work";
  }
  return {};
}

bool only_moves_floats(const Node& node) {
  std::set<const Node*> seen{&node};
  std::vector<const Node*> pending{&node};
  const auto visit = [&](const Node* next) {
    if (next && !has_trait(*next, kRecurrent | kReadsShape) && seen.insert(next).second) pending.push_back(next);
  };
  // The upstream and the downstream walk each keep their direction.
  for (const bool upstream : {true, false}) {
    for (pending = {&node}; !pending.empty();) {
      const Node& mover = *pending.back();
      pending.pop_back();
      if (!has_trait(mover, kMovesData) || (has_trait(mover, kLookup) && mover.constant_input(0))) return false;
      for (const Value* value : upstream ? mover.inputs() : mover.outputs()) {
        if (!value || !is_compute_float(value->dtype())) continue;
        if (upstream) visit(value->producer());
        for (const Use& use : upstream ? std::vector<Use>{} : value->uses()) visit(use.node);
      }
    }
  }
  return true;
}

}  // namespace mpconvert
