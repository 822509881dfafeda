// Quantization to int8, in the order in which the pipeline calls it.
#pragma once

#include "passes/apply_plan.h"

namespace mpconvert {

// The opset to raise the model to before observing it. With less, scales are per tensor or nodes stay in float.
int64_t int8_opset(const Model& model, const PassSettings& settings);

// Rescales channels so that they fill their tensor's range, without changing what the model computes: cross-layer
// equalization and SmoothQuant. Rescaled values get new names, and `statistics` gets entries for them.
void equalize(Model& prepared, ModelStatistics& statistics, const PlanContext& context);

// Divides each row of a matrix product's input by its own peak at run time, and multiplies the result's row by it,
// where one range for all rows would leave most of them few codes. `statistics` gets entries for the new values.
void scale_rows(Model& prepared, ModelStatistics& statistics, const PlanContext& context);

// Chooses the nodes to quantize, their weights' codes, and a range for every value that might need one.
// `plan.nodes` comes with float types and the user's pins.
void plan_int8(const Model& prepared, const PlanContext& context, PrecisionPlan& plan);

// Writes the plan's integers and Q/DQ pairs, after any 16-bit rewrite. Where the pairs go, and which cheap operators
// stay in integers, follows from the set of quantized products.
void apply_int8(Rewritten& rewritten, const PrecisionPlan& plan, const PassSettings& settings);

}  // namespace mpconvert
