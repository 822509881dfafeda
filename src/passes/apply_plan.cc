#include "passes/apply_plan.h"

#include "graph/edit.h"
#include "passes/half/apply_half.h"

namespace mpconvert {

Rewritten apply_plan(const Model& prepared, const PrecisionPlan& plan, const PassSettings& settings) {
  Rewritten rewritten{prepared.clone()};
  apply_half(rewritten, plan, settings);
  verify(rewritten.model, "the 16-bit rewrite");
  return rewritten;
}

}  // namespace mpconvert
