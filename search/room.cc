#include "search/room.h"

#include <algorithm>
#include <numeric>

#include "graph/traits.h"

namespace mpconvert {
namespace {

constexpr float kWidening = 1.4F;        // half a bit
constexpr double kMostFreedWork = 0.08;  // of the multiply-adds: so little that the time does not show it

bool is_bounded(const Value& value) {
  const Node* node = value.producer();
  while (node && has_trait(*node, kMovesData) && !node->is("Concat") && node->input(0)) {
    node = node->input(0)->producer();
  }
  const Node* reader = value.sole_reader();
  return !node || has_trait(*node, kBounded) || (reader && reader->is("Clip"));
}

}  // namespace

std::optional<PrecisionPlan> free_small_ranges(const Units& units) {
  const std::vector<Unit>& all = units.all();
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return all[a].work < all[b].work; });
  const Choice freed{0, true, CalibrationMethod::none};
  Choices choices(all.size());
  double work = 0;
  for (const size_t unit : order) {
    if ((work += all[unit].work) > kMostFreedWork) break;
    const std::vector<Choice> possible = units.raisings(unit, {0, true});
    if (std::find(possible.begin(), possible.end(), freed) != possible.end()) choices[unit] = freed;
  }
  if (choices == Choices(all.size())) return std::nullopt;
  return units.plan(choices, std::vector<std::string>(all.size(), "the held-out samples went beyond those seen"));
}

std::optional<PrecisionPlan> widen_ranges(const Model& prepared, const PassSettings& settings, PrecisionPlan plan) {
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
  return widened ? std::optional(std::move(plan)) : std::nullopt;
}

}  // namespace mpconvert
