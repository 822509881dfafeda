#include "passes/half/magnitudes.h"

#include <algorithm>
#include <cfloat>

#include "core/cast.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "passes/half/magnitudes.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Adds to `totals`, whose rms holds the sum of squares meanwhile.
void accumulate_magnitudes(const float* values, size_t count, Magnitudes& totals) {
  const hn::ScalableTag<float> floats;
  const auto infinity = hn::Inf(floats);
  auto largest = hn::Zero(floats), squares = hn::Zero(floats), smallest = infinity;
  for (size_t i = 0; i < count; i += hn::Lanes(floats)) {
    const auto loaded = hn::Abs(hn::LoadN(floats, values + i, count - i));
    const auto magnitude = hn::IfThenElseZero(hn::Lt(loaded, infinity), loaded);
    largest = hn::Max(largest, magnitude);
    smallest = hn::Min(smallest, hn::IfThenElse(hn::Gt(magnitude, hn::Zero(floats)), magnitude, infinity));
    squares = hn::MulAdd(magnitude, magnitude, squares);
  }
  totals.largest = std::max<double>(totals.largest, hn::ReduceMax(floats, largest));
  totals.smallest = std::min<double>(totals.smallest, hn::ReduceMin(floats, smallest));
  totals.rms += hn::ReduceSum(floats, squares);
}

}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {

HWY_EXPORT(accumulate_magnitudes);

Magnitudes measure_magnitudes(const Weight& weight) {
  Magnitudes totals;
  weight.stream([&](const Tensor& part) {
    HWY_DYNAMIC_DISPATCH(accumulate_magnitudes)(cast(part, DType::fp32).data<float>(), part.size(), totals);
  });
  // Squares can leave fp32's range at either end; the true figure lies between these bounds.
  const double root_size = std::sqrt(static_cast<double>(std::max<int64_t>(weight.size(), 1)));
  totals.rms = std::clamp(std::sqrt(totals.rms) / root_size, totals.largest / root_size, totals.largest);
  return totals;
}

ConstantMagnitudes measure_constants(const Model& model) {
  ConstantMagnitudes measured;
  std::vector<std::pair<const Weight*, Magnitudes*>> tasks;
  for (const Graph* graph : model.graph->all_graphs()) {
    for (const Value* value : graph->constants()) {
      if (is_compute_float(value->dtype())) tasks.emplace_back(&*value->constant, &measured[value]);
    }
  }
  parallel_tasks(std::ssize(tasks), [&](int64_t i) { *tasks[i].second = measure_magnitudes(*tasks[i].first); });
  return measured;
}

}  // namespace mpconvert
#endif
