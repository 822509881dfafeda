// Pools the errors of all samples and holds them against a budget.
#pragma once

#include "validation/budget.h"
#include "validation/output_errors.h"

namespace mpconvert {

// How far below --min-sqnr the median sample may be. The limit is on a sum, in which loud samples outweigh quiet ones.
inline constexpr double kQuietSampleSlackDb = 10;

struct OutputDescription {
  OutputRole role;
  std::vector<std::string> part_names;  // empty for one part
};

// An InputError if the budget names an output that is not among `outputs`.
Validation reach_verdict(const std::vector<OutputDescription>& outputs, const std::vector<SampleErrors>& samples,
                         const Budget& budget);

// "output 'y' has an SQNR of 17.20 dB; the budget is at least 20 dB"
std::string describe_miss(const Check& check, Standing standing);

// Fails a general limit that --ignore-output has left no output for. In a folder, one model's output is enough.
void require_stated_limits(const Budget& stated, Validation& validation);

}  // namespace mpconvert
