#include "pipeline/search/widen_ranges.h"

#include "kernels/operators.h"

namespace mpconvert {
namespace {

constexpr float kWidening = 1.4F;

bool is_bounded(const Value& value) {
  const Node* node = value.producer();
  while (node && has_trait(*node, kMovesData) && !node->is("Concat") && node->input(0)) {
    node = node->input(0)->producer();
  }
  const Node* reader = value.sole_reader();
  return !node || node->is_any({"Clip", "Sigmoid", "HardSigmoid", "Tanh", "Softmax"}) || (reader && reader->is("Clip"));
}

}  // namespace

bool widen_ranges(const Model& prepared, const PassSettings& settings, PrecisionPlan& plan) {
  bool widened = false;
  for (const Value* value : prepared.graph->all_values()) {
    const auto found = plan.ranges.find(value->name);
    if (found == plan.ranges.end() || found->second.method == CalibrationMethod::none) continue;
    if (settings.int8.ranges.contains(value->name) || is_bounded(*value)) continue;
    ValueRange& entry = found->second;
    entry.range = {entry.range.min * kWidening, entry.range.max * kWidening};
    entry.note = "widened by the search, after a miss on the held-out samples";
    widened = true;
  }
  return widened;
}

}  // namespace mpconvert
