// Fills in the errors of a cost table, by gradients: one backward pass prices every site and config at once.
#pragma once

#include "search/channels.h"
#include "search/checker.h"
#include "search/sites.h"

namespace mpconvert {

// Behind the channels of the outputs, a table has two more.
struct ExtraChannels {
  explicit ExtraChannels(const Channels& channels) : decisions(channels.size()), ruin(channels.size() + 1) {}

  size_t decisions;  // the error of the floats that classes, indices and flags are decided on; 1 for the defaults
  size_t ruin;       // above 1 for a config with results that are not finite, if an output is ruined
};

// The errors of every config, on the samples that tell most about `evaluation`, which is that of `configs` and has
// these errors over budget. They are in about that unit. Tables of the same sites list the same channels.
CostTable measure(const SearchInput& input, const Sites& sites, const Checker& checker, const Channels& channels,
                  const Assignment& configs, const Evaluation& evaluation, const PerChannel& ratios);

}  // namespace mpconvert
