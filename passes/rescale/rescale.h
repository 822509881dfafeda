// Rewrites of the fp32 graph that leave its results as they are, and its activations easier to quantize. New and
// rescaled values get entries in `statistics`.
#pragma once

#include "passes/plan.h"

namespace mpconvert {

// Divides each row of a MatMul's input by its own peak at run time, and multiplies the result's row by it,
// where one range for all rows would leave most of them few codes.
void scale_rows(Model& prepared, ModelStatistics& statistics, const PlanContext& context);

// Cross-layer equalization and SmoothQuant. Rescaled values get new names.
void equalize(Model& prepared, ModelStatistics& statistics, const PlanContext& context);

}  // namespace mpconvert
