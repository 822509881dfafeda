// What the statistics can't speak for: the subgraphs that no sample ran, and the values that those would feed.
#pragma once

#include "calibration/statistics.h"
#include "graph/data_flow.h"

namespace mpconvert {

inline constexpr std::string_view kUntakenReason = "no sample takes its branch";

class UntakenBranches {
 public:
  // Without statistics, there are none.
  UntakenBranches(const Model& model, const ModelStatistics* statistics);

  // Nested ones count as well.
  bool hold(const Node& node) const { return nodes_.contains(&node); }
  // The values that may leave their observed ranges once such a branch runs, up to the nodes that bound their results.
  ValueSet unbounded_values(Traits bounding) const;

 private:
  const Graph& graph_;
  std::unordered_set<const Node*> nodes_;
  std::vector<const Value*> results_;  // of their If, Loop and Scan nodes
};

}  // namespace mpconvert
