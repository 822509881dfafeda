#pragma once

#include "passes/plan.h"
#include "passes/rescale/channel_groups.h"

namespace mpconvert {

struct ChannelFactors {
  std::vector<float> divisors;  // for each id
  double gain_db = 0;           // by how much they are expected to lower the noise in the readers' results
};

// The factors under which rounding the activations and the weights adds the least
// noise. No gain if a reader's input has no statistics for its channels.
ChannelFactors choose_factors(const ChannelGroup& group, const ModelStatistics& statistics,
                              const PassSettings& settings);

}  // namespace mpconvert
