#include "validation/match_items.h"

#include <algorithm>
#include <tuple>

#include "core/axis_view.h"

namespace mpconvert {
namespace {

// Beyond this many pairs of items, lists are compared in order.
constexpr int64_t kMostPairs = int64_t{1} << 20;
// Two items are the same one if they differ by less than half of the expected one's norm.
constexpr double kSameItemDb = 6;

using Pairs = std::vector<std::pair<int64_t, int64_t>>;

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

Pairs pair_in_order(int64_t expected_count, int64_t actual_count) {
  Pairs pairs;
  for (int64_t item = 0; item < std::min(expected_count, actual_count); ++item) pairs.emplace_back(item, item);
  return pairs;
}

// The nearest pairs first. An item that stayed in its place is kept there even if it is far, so that its error counts.
Pairs pair_nearest(const float* expected, int64_t expected_count, const float* actual, int64_t actual_count,
                   int64_t width) {
  std::vector<std::tuple<double, int64_t, int64_t>> candidates;
  for (int64_t from = 0; from < expected_count; ++from) {
    for (int64_t to = 0; to < actual_count; ++to) {
      const ErrorSums sums = sum_errors(expected + from * width, actual + to * width, width);
      if (sums.non_finite == 0 && sums.power.sqnr_db() >= kSameItemDb) {
        candidates.emplace_back(sums.power.noise, from, to);
      }
    }
  }
  std::sort(candidates.begin(), candidates.end());
  for (const auto& [from, to] : pair_in_order(expected_count, actual_count)) candidates.emplace_back(0, from, to);
  std::vector<bool> expected_used(expected_count), actual_used(actual_count);
  Pairs pairs;
  for (const auto& [distance, from, to] : candidates) {
    if (expected_used[from] || actual_used[to]) continue;
    expected_used[from] = actual_used[to] = true;
    pairs.emplace_back(from, to);
  }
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
    if (!role.selection) {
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
    const float* wanted = expected.data<float>() + outer * from.length * width;
    const float* found = actual.data<float>() + outer * to.length * width;
    // Single numbers have nothing to be recognized by: pairing the nearest would only hide their errors.
    const bool reorder = role.selection && (width > 1 || from.length != to.length);
    const Pairs pairs = reorder && from.length * to.length <= kMostPairs
                            ? pair_nearest(wanted, from.length, found, to.length, width)
                            : pair_in_order(from.length, to.length);
    float* aligned = result.actual.mutable_data<float>() + outer * from.length * width;
    for (const auto& [i, j] : pairs) std::copy_n(found + j * width, width, aligned + i * width);
    result.matched.total += static_cast<double>(pairs.size());
  }
  return result;
}

}  // namespace mpconvert
