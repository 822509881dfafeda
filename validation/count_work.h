#pragma once

#include "calibration/statistics.h"

namespace mpconvert {

// Each node's multiply-adds for one sample, on average, by running them. An InputError if the model fails.
WorkTable count_work(const Model& model, const Dataset& samples, const RunSettings& settings);

}  // namespace mpconvert
