// The 16-bit plan: every node starts in 16 bits, and each rule takes back the nodes that it has a reason for.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "passes/analysis/dependence.h"
#include "passes/plan.h"

namespace mpconvert {

// A plan, addressed by node, for the rules to edit.
class HalfPlanner {
 public:
  HalfPlanner(const Model& prepared, DType half, const Dependences& analysis, Plan& edited);

  const Model& model;
  const DType dtype;
  const Dependences& dependences;
  Plan& plan;
  const std::vector<Node*> nodes;  // of all scopes, in running order

  // Null if the node handles no floats.
  NodePlan* entry(const Node* node) const;
  bool is_reduced(const Node* node) const;
  // Returns the node to the type that it had, unless it is pinned or an earlier rule did.
  void keep(const Node& node, std::string_view reason) const;

 private:
  std::unordered_map<const Node*, NodePlan*> entries_;
};

// The opset that the model needs to compute in `dtype`: its own if that will do.
int64_t half_opset(const Model& model, DType dtype, const PassSettings& settings);

// Why the target can't compute the node in `dtype`; empty if it can.
std::string target_obstacle(const Node& node, DType dtype, const PassSettings& settings);

// Plans all nodes that `plan` lists, apart from those that the user keeps in fp32. Returns those that stay in fp32 only
// for want of samples, whose weights may still be stored in `dtype`.
std::unordered_set<const Node*> plan_half(const Model& prepared, DType dtype, const Dependences& dependences,
                                          const PlanContext& context, Plan& plan);

// The rules, in the order that plan_half() applies them.
std::unordered_set<const Node*> keep_untaken_branches(const HalfPlanner& planner, const ModelStatistics* statistics);
void keep_exact_arithmetic(const HalfPlanner& planner, const ModelStatistics* statistics);
void keep_wide_statistics(const HalfPlanner& planner, const HalfSettings& settings);
void keep_what_samples_miss(const HalfPlanner& planner);
void keep_coarse_values(const HalfPlanner& planner, const ModelStatistics& statistics);
void fit_ranges(const HalfPlanner& planner, const PlanContext& context);
void remove_islands(const HalfPlanner& planner);
void settle_sequences(const HalfPlanner& planner);

}  // namespace mpconvert
