// Pools one output's errors over all samples.
#pragma once

#include "validation/metrics.h"

namespace mpconvert {

// `part_names` is empty for an output of one part.
OutputResult pool_output(const OutputSamples& output, const std::vector<std::string>& part_names);

}  // namespace mpconvert
