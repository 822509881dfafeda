#pragma once

#include "passes/plan.h"
#include "passes/weight_only/tuning.h"

namespace mpconvert {

// An int4 weight, and a MatMul or Gemm that reads it.
struct CompensatedProduct {
  const Node* node;
  Weight source;
  std::shared_ptr<StoredWeight> stored;
};

// Rounds each weight again, so as to keep its product's results on the context's samples. Returns how many it could.
// It makes as many passes over the samples as keep it within cache_limit(); the result does not depend on their number.
size_t compensate_rounding(const Model& model, const PlanContext& context,
                           const std::vector<CompensatedProduct>& products);

}  // namespace mpconvert
