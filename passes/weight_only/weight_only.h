// Weight-only quantization: int8 or int4 weights in blocks, behind DequantizeLinear. Activations stay float.
#pragma once

#include "passes/apply_plan.h"

namespace mpconvert {

// The first with block scales and int4.
inline constexpr int64_t kWeightOnlyOpset = 21;

// If the settings ask for int8 or int4 weights, sets NodePlan::weights_dtype and the tuning of each node that has
// large weights and is neither quantized nor pinned to fp32. With samples, int4 weights are rounded to keep each
// product's result. Afterwards, a node's weights_dtype may be changed to int8 or to undefined.
void plan_weight_only(const Model& prepared, const PlanContext& context, PrecisionPlan& plan);

// Runs after the 16-bit rewrite.
void apply_weight_only(Rewritten& rewritten, const PrecisionPlan& plan);

}  // namespace mpconvert
