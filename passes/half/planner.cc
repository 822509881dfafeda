#include "passes/half/planner.h"

#include <algorithm>
#include <set>

#include "core/text.h"
#include "graph/linear_layer.h"
#include "graph/schema.h"
#include "passes/half/slots.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

// The first opset from `from` on that lets the node compute in `dtype`; 0 if there is none.
int64_t first_opset_for(const Node& node, DType dtype, int64_t from) {
  for (int64_t opset = from; opset <= newest_opset(); ++opset) {
    if (can_compute_in(node, dtype, opset)) return opset;
  }
  return 0;
}

// Casts inside a DQ → operator → Q group would keep runtimes from fusing it.
bool is_in_quantized_group(const Node& node) {
  if (has_trait(node, kLinearLayer)) return false;
  const Node* reader = node.output() ? node.output()->sole_reader() : nullptr;
  return reader && reader->op_type == "QuantizeLinear" && is_dequantized(node.input(0));
}

// Empty if nothing stands in the way.
std::string obstacle(const Node& node, DType dtype, const Model& model, const PassSettings& settings, bool is_forced) {
  if (has_trait(node, kQuantized) || is_in_quantized_group(node)) return "already quantized";
  const bool is_overruled = is_forced && target_profile(settings.target).is_portable;
  if (std::string veto = target_obstacle(node, dtype, settings); !veto.empty() && !is_overruled) return veto;
  if (can_compute_in(node, dtype, model.opset())) return {};
  if (!node.domain.empty() || !find_signature("", node.op_type, model.opset())) return "not a standard ONNX operator";
  if (const int64_t needed = first_opset_for(node, dtype, model.opset()))
    return cat("needs opset ", needed, " for ", dtype);
  const auto& inputs = node.inputs();
  const bool untyped = std::any_of(inputs.begin(), inputs.end(),
                                   [](const Value* value) { return value && value->dtype() == DType::undefined; });
  return untyped ? "the type of an input is not known" : cat("ONNX has no ", dtype, " form of it");
}

}  // namespace

HalfPlanner::HalfPlanner(const Model& prepared, DType half, const Dependences& analysis, Plan& edited)
    : model(prepared), dtype(half), dependences(analysis), plan(edited), nodes(prepared.graph->all_nodes()) {
  for (const Node* node : nodes) {
    if (const auto found = plan.nodes.find(node->name); found != plan.nodes.end()) entries_[node] = &found->second;
  }
}

NodePlan* HalfPlanner::entry(const Node* node) const {
  const auto found = entries_.find(node);
  return found == entries_.end() ? nullptr : found->second;
}

bool HalfPlanner::is_reduced(const Node* node) const { return entry(node) && entry(node)->scheme.compute == dtype; }

void HalfPlanner::keep(const Node& node, std::string_view reason) const {
  if (!is_reduced(&node) || entry(&node)->pinned || native_dtype(node) == dtype) return;
  entry(&node)->scheme.compute = native_dtype(node);
  entry(&node)->reason = reason;
}

std::string target_obstacle(const Node& node, DType dtype, const PassSettings& settings) {
  if ((settings.half.pure && target_profile(settings.target).is_portable) || native_dtype(node) == dtype) return {};
  const TargetProfile& target = target_profile(settings.target);
  const std::string obstacle = target.half_obstacle(node, dtype);
  return obstacle.empty() ? target.release_obstacle(node, dtype, settings.runtime_version) : obstacle;
}

int64_t half_opset(const Model& model, DType dtype, const PassSettings& settings) {
  const int64_t max_opset = highest_opset(model, settings);
  // A cheap node is not worth shutting out older runtimes; every one that runs bf16 knows opset 17.
  const int64_t limit_for_cheap_nodes = dtype == DType::bf16 ? 17 : 0;
  int64_t opset = model.opset();
  std::set<std::string_view> seen;
  for (const Node* node : model.graph->all_nodes()) {
    if (native_dtype(*node) == DType::undefined || !seen.insert(node->op_type).second) continue;
    if (!target_obstacle(*node, dtype, settings).empty()) continue;
    const int64_t needed = first_opset_for(*node, dtype, opset);
    if (needed == 0) seen.erase(node->op_type);
    const bool worth_it = has_trait(*node, kLinearLayer) || needed <= limit_for_cheap_nodes;
    if (worth_it && needed <= max_opset) opset = std::max(opset, needed);
    const int64_t wanted = target_profile(settings.target).least_half_opset(*node, dtype);
    if (wanted <= max_opset) opset = std::max(opset, wanted);
  }
  return opset;
}

std::unordered_set<const Node*> plan_half(const Model& prepared, DType dtype, const Dependences& dependences,
                                          const PlanContext& context, Plan& plan) {
  const HalfSettings& settings = context.settings.half;
  const HalfPlanner planner(prepared, dtype, dependences, plan);
  for (const Node* node : planner.nodes) {
    NodePlan* entry = planner.entry(node);
    if (!entry) continue;
    const bool is_forced = entry->pinned && (entry->scheme.compute == dtype || entry->scheme.is_quantized());
    if ((entry->pinned && !is_forced) || is_quantized_layer(*node)) continue;
    if (std::string reason = obstacle(*node, dtype, prepared, context.settings, is_forced); !reason.empty()) {
      if (is_forced && !entry->scheme.is_quantized())
        context.notes.push_back(cat(*node, " can't be forced to ", dtype, ": ", reason));
      entry->scheme.compute = native_dtype(*node);
      entry->reason = std::move(reason);
      continue;
    }
    entry->scheme.compute = dtype;
    if (!is_forced)
      entry->reason = native_dtype(*node) == dtype ? cat("already ", dtype)
                      : settings.pure              ? "pure mode"
                                                   : "no rule keeps it in fp32";
    entry->pinned |= settings.pure && !requested_scheme(context.settings).is_quantized();
  }
  std::unordered_set<const Node*> untried;
  if (!settings.pure) {
    untried = keep_untaken_branches(planner, context.statistics);
    const ModelStatistics* real_statistics = context.real_data ? context.statistics : nullptr;
    keep_exact_arithmetic(planner, real_statistics);
    keep_wide_statistics(planner, settings);
    keep_what_samples_miss(planner);
    if (real_statistics) keep_coarse_values(planner, *real_statistics);
  }
  fit_ranges(planner, context);
  if (!settings.pure && !settings.convert_io) remove_islands(planner);
  settle_sequences(planner);
  return untried;
}

}  // namespace mpconvert
