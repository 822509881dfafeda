// The solver's method: Lagrangian relaxation finds prices for the limits, and local search closes the gap.
#pragma once

#include "solver/solve.h"

namespace mpconvert {

enum class Thoroughness : unsigned char { sketch, full };

Assignment solve_knapsack(const CostTable& table, const CostLimits& limits, const CostPrices& prices,
                          Thoroughness thoroughness);

}  // namespace mpconvert
