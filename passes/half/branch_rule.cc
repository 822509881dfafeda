// Nothing is known of the ranges and errors in a branch that no sample takes, nor of the ranges behind it.
#include <algorithm>

#include "passes/half/planner.h"
#include "passes/untaken_branches.h"

namespace mpconvert {

std::unordered_set<const Node*> keep_untaken_branches(const HalfPlanner& planner, const ModelStatistics* statistics) {
  const UntakenBranches branches(planner.model, statistics);
  // bf16 has fp32's range.
  const ValueSet unbounded =
      planner.dtype == DType::fp16 ? branches.unbounded_values(kNormalization | kBounded | kRecurrent) : ValueSet();
  const auto is_unbounded = [&](const Value* value) { return unbounded.contains(value) && is_float(value->dtype()); };
  std::unordered_set<const Node*> kept;
  for (const Node* node : planner.nodes) {
    if (!planner.is_reduced(node)) continue;
    if (branches.hold(*node)) {
      planner.keep(*node, kUntakenReason);
    } else if (std::ranges::any_of(node->inputs(), is_unbounded) ||
               std::ranges::any_of(node->outputs(), is_unbounded)) {
      planner.keep(*node, "its range depends on a branch that no sample takes");
    }
    if (!planner.is_reduced(node)) kept.insert(node);
  }
  return kept;
}

}  // namespace mpconvert
