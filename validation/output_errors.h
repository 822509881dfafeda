// Compares one output of one sample.
#pragma once

#include "kernels/datum.h"
#include "validation/confidence.h"
#include "validation/output_parts.h"
#include "validation/output_role.h"

namespace mpconvert {

struct OutputErrors {
  std::vector<ErrorSums> parts;  // one, unless the output is joined from several
  Power centred;                 // for logits: with each row's mean taken out of both
  Tally matched;                 // for identifiers and selections: the items that both models gave
  Tally kl, agreement;           // over rows of class scores
  Tally original_correct, correct;
  std::string fault;  // if the two could not be compared at all
};

// All outputs of one sample, in the original's order.
using SampleErrors = std::vector<OutputErrors>;

struct ExpectedOutput {
  Datum datum;
  PartLayout layout;  // null for one part
};

// The samples' positions, by falling part of the noise on each output. `weights` has one for each output.
std::vector<size_t> order_by_noise(const std::vector<SampleErrors>& samples, const std::vector<double>& weights);

size_t byte_size(const Datum& datum);

// `labels` has the true class of each row, or is empty.
OutputErrors compare_output(const OutputRole& role, size_t part_count, const ExpectedOutput& expected,
                            const Datum& actual, const std::vector<int64_t>& labels);

}  // namespace mpconvert
