#pragma once

#include "passes/plan.h"

namespace mpconvert {

// No sample shows what rounding the weights of an untaken branch costs, so the search would never widen them. This
// stores them finely enough for the budget by the usual noise of each format. Those that other nodes share are left.
void widen_untaken_weights(const Model& prepared, const ModelStatistics* statistics, double least_sqnr_db, Plan& plan);

}  // namespace mpconvert
