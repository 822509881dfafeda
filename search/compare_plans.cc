#include "search/compare_plans.h"

#include <algorithm>

namespace mpconvert {

bool is_same(const Plan& a, const Plan& b) {
  const auto same_node = [](const auto& x, const auto& y) {
    return x.second.scheme == y.second.scheme && x.second.float_output == y.second.float_output;
  };
  const auto same_range = [](const auto& x, const auto& y) {
    return x.second.range.min == y.second.range.min && x.second.range.max == y.second.range.max;
  };
  return std::ranges::equal(a.nodes, b.nodes, same_node) && std::ranges::equal(a.ranges, b.ranges, same_range) &&
         a.scale_exponents == b.scale_exponents && a.unfused == b.unfused && a.kernel_forms == b.kernel_forms;
}

int64_t count_promoted(const Plan& first, const Plan& found) {
  return std::ranges::count_if(
      found.nodes, [&](const auto& node) { return node.second.scheme != first.nodes.at(node.first).scheme; });
}

}  // namespace mpconvert
