#pragma once

#include "passes/quantize/candidates.h"

namespace mpconvert {

// Runs samples to replace the nearest codes of each layer's first config by GPTQ's, and to measure what is left for its
// bias to correct.
void fit_weights(const Model& prepared, const PlanContext& context, const Plan& plan,
                 const NodeCandidates& all_candidates);

}  // namespace mpconvert
