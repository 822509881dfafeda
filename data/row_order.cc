#include "data/row_order.h"

#include <algorithm>
#include <set>

#include "core/cast.h"
#include "graph/declared_shapes.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

// Axes count from the end, as broadcasting aligns them so, and many values have no known rank.
using ValueAxis = std::pair<const Value*, int64_t>;
using ValueAxes = std::vector<ValueAxis>;

// -1 if it is not known.
int64_t known_rank(const Value* value) {
  const auto shape = value ? declared_type(*value).shape : std::nullopt;
  return shape ? std::ssize(*shape) : -1;
}

int64_t known_length(const Value* value, int64_t axis) {
  return known_rank(value) >= -axis ? declared_type(*value).shape->end()[axis].size : -1;
}

bool picks_along(const Node& node, const Value* result, int64_t axis) {
  const auto is_its_axis = [&](int64_t fallback) {
    const int64_t own = node.integer("axis", fallback);
    return axis == (own < 0 ? own : own - known_rank(result));
  };
  return node.is("TopK")                       ? is_its_axis(-1)
         : node.is_any({"Compress", "Unique"}) ? is_its_axis(0)
         : node.is("NonMaxSuppression")        ? axis == -2
                                               : node.is("NonZero") && axis == -1;
}

// Those that a node adds or removes, from the end of a tensor of that rank, the last first. Empty if not known.
std::vector<int64_t> changed_axes(const Node& node, int64_t rank) {
  std::vector<int64_t> axes = node.has("axis")         ? std::vector{node.integer("axis", 0)}
                              : node.constant_input(1) ? to_integers(node.constant_input(1)->load())
                                                       : node.integers("axes");
  for (int64_t& axis : axes) {
    if (axis >= 0 && rank < 0) return {};
    if (axis >= 0) axis -= rank;
  }
  std::ranges::sort(axes, std::greater());
  return axes;
}

ValueAxes before_gather(const Node& node, int64_t axis) {
  const Value *data = node.input(0), *indices = node.input(1);
  const int64_t index_rank = known_rank(indices);
  int64_t rank = known_rank(node.output());
  if (rank < 0 && node.is("Gather") && known_rank(data) >= 0) rank = known_rank(data) + index_rank - 1;
  if (rank < 0 || index_rank < 0) return {};
  const int64_t position = rank + axis;
  if (node.is("GatherND"))
    return {position < index_rank - 1 ? ValueAxis{indices, position - index_rank} : ValueAxis{data, axis}};
  int64_t along = node.integer("axis", 0);
  if (along < 0) along += rank - index_rank + 1;
  if (position < along) return {{data, axis + index_rank - 1}};
  return {position < along + index_rank ? ValueAxis{indices, position - along - index_rank} : ValueAxis{data, axis}};
}

// An axis of the same length, or else one whose length is open.
ValueAxes before_reshape(const Value* data, const Value* result, int64_t axis) {
  for (const int64_t length : {known_length(result, axis), int64_t{-1}}) {
    ValueAxes found;
    for (int64_t own = -known_rank(data); own < 0; ++own) {
      if (known_length(data, own) == length) found.emplace_back(data, own);
    }
    if (!found.empty()) return found;
  }
  return {};
}

ValueAxes before_rearranging(const Node& node, const Value* result, int64_t axis) {
  const Value* data = node.input(0);
  if (node.is("Transpose")) {
    const std::vector<int64_t> order = node.integers("perm");
    if (order.empty()) return {{data, -known_rank(result) - 1 - axis}};
    return std::ssize(order) < -axis ? ValueAxes{} : ValueAxes{{data, order.end()[axis] - std::ssize(order)}};
  }
  if (node.is("Unsqueeze")) {
    const std::vector<int64_t> added = changed_axes(node, known_rank(result));
    if (added.empty() || std::ranges::count(added, axis) > 0) return {};
    return {{data, axis + std::ranges::count_if(added, [&](int64_t own) { return own > axis; })}};
  }
  const bool squeezes = node.is("Squeeze");
  if (!squeezes && has_trait(node, kReshapes)) return before_reshape(data, result, axis);
  if (!squeezes && node.integer("keepdims", 1) != 0) return {{data, axis}};
  const std::vector<int64_t> removed = changed_axes(node, known_rank(data));
  if (removed.empty()) return squeezes ? before_reshape(data, result, axis) : ValueAxes{};
  for (const int64_t own : removed) axis -= own >= axis;
  return {{data, axis}};
}

ValueAxes before_control_flow(const Node& node, const Value* result, int64_t axis) {
  const size_t index = std::ranges::find(node.outputs(), result) - node.outputs().begin() + node.is("Loop");
  ValueAxes found;
  for (const Graph* graph : node.subgraphs()) {
    if (index < graph->outputs().size()) found.emplace_back(graph->outputs()[index], axis);
  }
  return found;
}

// The axes of the node's inputs whose order this axis of its result keeps, the likeliest last.
ValueAxes axes_before(const Node& node, const Value* result, int64_t axis) {
  const Value *first = node.input(0), *second = node.input(1);
  if (has_trait(node, kControlFlow)) return before_control_flow(node, result, axis);
  if (node.is_any({"Gather", "GatherND"})) return before_gather(node, axis);
  if (node.is("GatherElements")) return {{second, axis}};
  if (has_trait(node, kElementwise) || node.is("Concat")) {
    ValueAxes all;
    for (const Value* input : node.inputs()) all.emplace(all.begin(), input, axis);
    return all;
  }
  if (node.is("MatMul") && axis == -1) return {{second, axis}};
  if (node.is("Gemm")) return axis == -2 ? ValueAxes{{first, node.integer("transA", 0) ? -1 : -2}} : ValueAxes{};
  if (node.is("RoiAlign")) return axis == -4 ? ValueAxes{{second, -2}} : ValueAxes{};
  if (has_trait(node, kConvolution | kMaxPool | kAveragePool | kResizes))
    return axis == -known_rank(result) ? ValueAxes{{first, axis}} : ValueAxes{};
  if (has_trait(node, kNormalization | kChannelGain | kSoftmax) ||
      node.is_any({"Identity", "MatMul", "Slice", "Split", "Pad", "Expand", "Tile", "TopK", "Compress", "ScatterND",
                   "ScatterElements"})) {
    return {{first, axis}};
  }
  return has_trait(node, kRearranges | kReduces | kRanks) ? before_rearranging(node, result, axis) : ValueAxes{};
}

std::optional<RowOrder> follow_axes(const Value& value, bool enters_scatters) {
  constexpr int64_t kUsualRank = 3;  // batch, rows, columns
  std::set<ValueAxis> seen;
  for (int64_t start = known_rank(&value) < 0 ? -kUsualRank : -known_rank(&value); start < 0; ++start) {
    for (ValueAxes open{{&value, start}}; !open.empty();) {
      const auto [result, axis] = open.back();
      open.pop_back();
      const Node* node = result ? result->producer() : nullptr;
      const bool lacks_axis = axis >= 0 || (known_rank(result) >= 0 && known_rank(result) < -axis);
      if (!node || lacks_axis || known_length(result, axis) == 1 || !seen.emplace(result, axis).second) continue;
      if (picks_along(*node, result, axis)) {
        const int64_t list_axes = !node->is("TopK")        ? 0
                                  : known_rank(result) < 0 ? kUsualRank
                                                           : known_rank(result) + axis;
        return RowOrder{(node->output() ? node->output() : result)->name, start, list_axes};
      }
      for (const ValueAxis& before : axes_before(*node, result, axis)) open.push_back(before);
      // Rows that are written into padding keep their order. Those that go back to where they were picked lose it.
      if (enters_scatters && node->is_any({"ScatterND", "ScatterElements"}) && !follow_axes(*node->input(1), false))
        open.emplace_back(node->input(2), axis);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<RowOrder> find_row_order(const Value& output) { return follow_axes(output, true); }

}  // namespace mpconvert
