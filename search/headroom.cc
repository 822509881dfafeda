#include "search/headroom.h"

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

std::optional<Plan> free_small_ranges(const Sites& sites) {
  const std::vector<Site>& all = sites.all();
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t site) { return all[site].coverage; });
  Assignment configs = sites.defaults();
  double work = 0;
  for (const size_t site : order) {
    if ((work += all[site].coverage) > kMostFreedWork) break;
    configs[site] = all[site].find({.method = CalibrationMethod::none}).value_or(0);
  }
  if (configs == sites.defaults()) return std::nullopt;
  return sites.plan(configs, std::vector<std::string>(all.size(), "the held-out samples went beyond those seen"));
}

std::optional<Plan> widen_ranges(const Model& prepared, const PassSettings& settings, Plan plan) {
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
