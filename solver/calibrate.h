// Corrects a cost table's errors by what plans were found to have.
#pragma once

#include "solver/cost_table.h"

namespace mpconvert {

struct Observation {
  Assignment configs;
  double error;          // on one channel
  double tolerance = 1;  // chance explains a miss by up to this factor, so no site is blamed for it
};

void rescale_errors(CostTable& table, size_t channel, double factor);

// Rescales the channel as a whole to fit the last observation, and then site by site to fit all of them, so that a plan
// that was worse than predicted blames the configs in which it differs. Errors of 0 say nothing, and are passed over.
void calibrate_errors(CostTable& table, size_t channel, const std::vector<Observation>& observations);

}  // namespace mpconvert
