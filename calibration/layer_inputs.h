// Collects the Hessians of layers, from the rows or patches that they multiply.
#pragma once

#include "calibration/hessian.h"
#include "core/work_cuts.h"
#include "data/dataset.h"
#include "graph/linear_layer.h"
#include "runtime/run_settings.h"

namespace mpconvert {

struct HessianSettings {
  int64_t widest_segment;
  size_t most_samples;
  bool all_rows;  // of a MatMul's input; else a seeded subset, as always of a convolution's patches
};

struct ObservedLayer {
  LinearLayer linear;
  float input_noise = 0;                   // the variance that quantizing adds to each input
  std::vector<const Value*> other_inputs;  // that the same weights multiply in other branches; their rows count too
};

// Whether collect_hessians() knows how the linear layer reads its input.
bool can_collect_hessian(const LinearLayer& linear);

// Calls `use` with the index of each layer that the samples reach, in order, and a factorized Hessian for each of its
// groups. It makes as many passes over the samples as keep it within cache_limit(); the results do not depend on their
// number.
void collect_hessians(const Model& model, const std::vector<ObservedLayer>& layers, const HessianSettings& settings,
                      const Dataset& samples, const RunSettings& run, WorkCuts& cuts,
                      FunctionRef<void(size_t, std::span<const Hessian>)> use);

}  // namespace mpconvert
