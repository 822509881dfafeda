#pragma once

#include "passes/quantize/ladder.h"

namespace mpconvert {

// Runs samples to replace the nearest codes of each layer's first config by GPTQ's, and to measure what is left for its
// bias to correct.
void fit_weights(const Model& prepared, const PlanContext& context, const PrecisionPlan& plan,
                 const NodeLadders& ladders);

}  // namespace mpconvert
