// How much a verdict is worth.
#pragma once

#include "graph/graph.h"
#include "validation/results.h"

namespace mpconvert {

// With fewer, the 95% interval of an SQNR is usually wider than the search's largest margin.
inline constexpr size_t kLeastSamplesOfProof = 8;

struct Grounds {
  const Model &original, &converted;
  Evidence evidence;
  bool is_budget_stated;
  const std::optional<RuntimeResult>& runtime;
  std::string why_no_runtime;
  std::string why_other_runtime;  // if the one that ran can't stand for the target
  std::string why_seen;           // if samples that were meant to be held out took part in the conversion
};

// Fails a budget that the samples can't show to be met, and warns of what they leave untried.
Proof weigh_evidence(const Grounds& grounds, Validation& validation, std::vector<std::string>& warnings);

}  // namespace mpconvert
