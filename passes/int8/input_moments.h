#pragma once

#include "passes/int8/weight_codes.h"
#include "passes/plan.h"

namespace mpconvert {

// Whether measure_inputs() knows how the product reads its input.
bool can_measure_inputs(const Product& product);

// Runs some of the samples, and returns the moments of the input vectors of each layer: rows of a matrix, or patches of
// a picture. `block` is 0 for the means alone.
std::vector<InputMoments> measure_inputs(const Model& model, const std::vector<Product>& layers, int64_t block,
                                         const PlanContext& context);

}  // namespace mpconvert
