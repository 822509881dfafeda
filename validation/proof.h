// How much a verdict is worth.
#pragma once

#include "graph/graph.h"
#include "validation/results.h"

namespace mpconvert {

struct Grounds {
  const Model &original, &converted;
  Evidence evidence;
  bool is_budget_stated;
  const std::optional<RuntimeResult>& runtime;
  std::string why_no_runtime;
};

// Fails a stated budget that the samples can't show to be met, and warns of what they leave untried.
Proof weigh_evidence(const Grounds& grounds, Validation& validation, std::vector<std::string>& warnings);

}  // namespace mpconvert
