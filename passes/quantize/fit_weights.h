#pragma once

#include "passes/quantize/ladder.h"

namespace mpconvert {

// Runs samples to replace the nearest codes of each layer's first rung by GPTQ's, and to measure what is left for its
// bias to correct. `ladders` are in running order.
void fit_weights(const Model& prepared, const PlanContext& context, const PrecisionPlan& plan,
                 const std::vector<std::pair<Node*, Ladder*>>& ladders);

// Without samples, the best guess at each input's mean square: where a normalization feeds the product, that of its
// gain. Empty if there is no such gain.
std::vector<float> importance_from_gain(const WeightOperand& weight);

}  // namespace mpconvert
