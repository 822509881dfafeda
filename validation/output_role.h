// How an output is compared: by what it means, and by what the budget asks of it.
#pragma once

#include "data/output_meaning.h"
#include "validation/budget.h"

namespace mpconvert {

struct Metric;

struct OutputRole : OutputMeaning {
  // Whether KL divergence, top-1 agreement and accuracy are measured on it.
  bool ranks_classes = false;
  // A state, or a value that goes on into outputs that are judged.
  bool feeds_others = false;
  // The metrics that tally each of its samples themselves.
  std::vector<const Metric*> tallied;
  // What the budget asks of the order that it gives to candidates.
  bool limits_recall = false;
  int64_t top_k = 0;
  std::optional<double> least_agreement;
};

// Outputs that are not plainly scores of exclusive classes rank classes only if the budget asks for that.
std::vector<OutputRole> find_output_roles(const Model& model, const Budget& budget);

}  // namespace mpconvert
