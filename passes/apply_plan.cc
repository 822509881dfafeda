#include "passes/apply_plan.h"

#include "graph/edit.h"
#include "passes/half/apply_half.h"
#include "passes/int8/int8.h"
#include "passes/weight_only/weight_only.h"

namespace mpconvert {

Rewritten apply_plan(const Model& prepared, const PrecisionPlan& plan, const PassSettings& settings) {
  Rewritten rewritten{prepared.clone()};
  apply_half(rewritten, plan, settings);
  verify(rewritten.model, "the 16-bit rewrite");
  apply_weight_only(rewritten, plan);
  if (settings.dtype == DType::int8) apply_int8(rewritten, plan, settings);
  verify(rewritten.model, "quantizing");
  return rewritten;
}

}  // namespace mpconvert
