#include "validation/match_items.h"

#include <algorithm>

#include "core/axis_view.h"

namespace mpconvert {
namespace {

using Pairs = std::vector<std::pair<int64_t, int64_t>>;

Pairs pair_in_order(int64_t expected_count, int64_t actual_count) {
  Pairs pairs;
  for (int64_t item = 0; item < std::min(expected_count, actual_count); ++item) pairs.emplace_back(item, item);
  return pairs;
}

int64_t count_equal(const OutputRole& role, const Tensor& expected, const AxisView& from, const Tensor& actual,
                    const AxisView& to) {
  const auto item = [](const Tensor& tensor, const AxisView& view, int64_t outer, int64_t index) {
    const int64_t* first = tensor.data<int64_t>() + (outer * view.length + index) * view.inner;
    return std::vector<int64_t>(first, first + view.inner);
  };
  int64_t equal = 0;
  for (int64_t outer = 0; outer < from.outer; ++outer) {
    if (!role.is_unordered()) {
      for (const auto& [i, j] : pair_in_order(from.length, to.length)) {
        equal += item(expected, from, outer, i) == item(actual, to, outer, j);
      }
      continue;
    }
    std::map<std::vector<int64_t>, int64_t> unmatched;
    for (int64_t index = 0; index < from.length; ++index) ++unmatched[item(expected, from, outer, index)];
    for (int64_t index = 0; index < to.length; ++index) equal += unmatched[item(actual, to, outer, index)]-- > 0;
  }
  return equal;
}

}  // namespace

std::optional<int64_t> find_item_axis(const OutputRole& role, const Shape& expected, const Shape& actual) {
  if (expected.size() != actual.size()) return std::nullopt;
  std::optional<int64_t> differing, first_long;
  for (size_t axis = 0; axis < expected.size(); ++axis) {
    if (!first_long && expected[axis] > 1) first_long = axis;
    if (expected[axis] == actual[axis]) continue;
    if (differing || !role.variable_length) return std::nullopt;
    differing = axis;
  }
  return differing ? differing : role.item_axis ? role.item_axis : first_long.value_or(0);
}

std::optional<MatchedItems> match_items(const OutputRole& role, const Tensor& expected, const Tensor& actual) {
  const std::optional<int64_t> axis = find_item_axis(role, expected.shape(), actual.shape());
  if (!axis) return std::nullopt;
  const AxisView from(expected.shape(), *axis), to(actual.shape(), *axis);
  MatchedItems result{expected.clone(), {0, static_cast<double>(from.outer * std::max(from.length, to.length))}};
  if (expected.dtype() == DType::int64) {
    result.matched.total = static_cast<double>(count_equal(role, expected, from, actual, to));
    return result;
  }
  const int64_t width = from.inner;
  for (int64_t outer = 0; outer < from.outer; ++outer) {
    const float* found = actual.data<float>() + outer * to.length * width;
    const Pairs pairs = pair_in_order(from.length, to.length);
    float* aligned = result.actual.mutable_data<float>() + outer * from.length * width;
    for (const auto& [i, j] : pairs) std::copy_n(found + j * width, width, aligned + i * width);
    result.matched.total += static_cast<double>(pairs.size());
  }
  return result;
}

}  // namespace mpconvert
