#include "passes/rescale/channel_map.h"

#include <algorithm>
#include <numeric>

#include "core/cast.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

ChannelMap trimmed(ChannelMap map) {
  while (map.dims.size() > 1 && map.dims.front() == 1) map.dims.erase(map.dims.begin());
  return map;
}

// With as many axes as the value has.
std::optional<ChannelMap> aligned(ChannelMap map, const Value& value) {
  if (!value.type.shape || value.type.shape->size() < map.dims.size()) return std::nullopt;
  map.dims.insert(map.dims.begin(), value.type.shape->size() - map.dims.size(), 1);
  return map;
}

int64_t from_front(int64_t axis, size_t rank) { return axis < 0 ? axis + static_cast<int64_t>(rank) : axis; }

// The ids that a walk over `dims` with these strides meets.
ChannelMap strided(const ChannelMap& map, const Shape& dims, const Shape& strides, int64_t start = 0) {
  Shape offsets{start};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    Shape finer;
    for (const int64_t offset : offsets) {
      for (int64_t index = 0; index < dims[axis]; ++index) finer.push_back(offset + index * strides[axis]);
    }
    offsets = std::move(finer);
  }
  ChannelMap result{dims, {}};
  for (const int64_t offset : offsets) result.ids.push_back(map.ids[offset]);
  return result;
}

ChannelMap narrowed(const ChannelMap& map, int64_t axis, int64_t start, int64_t count, int64_t step = 1) {
  if (map.dims[axis] == 1) return map;
  Shape dims = map.dims, strides = strides_of(map.dims);
  const int64_t first = start * strides[axis];
  dims[axis] = count;
  strides[axis] *= step;
  return strided(map, dims, strides, first);
}

std::optional<ChannelMap> transposed(const Node& node, const ChannelMap& map) {
  Shape order(map.dims.size()), dims, strides;
  std::iota(order.rbegin(), order.rend(), 0);
  for (const int64_t axis : node.integers("perm", order)) {
    if (axis < 0 || axis >= static_cast<int64_t>(map.dims.size())) return std::nullopt;
    dims.push_back(map.dims[axis]);
    strides.push_back(strides_of(map.dims)[axis]);
  }
  return strided(map, dims, strides);
}

// Spells the map out from its first varying axis on, regroups that as the result does, and shrinks it again.
std::optional<ChannelMap> reshaped(const ChannelMap& map, const Value& from, const Value& to) {
  constexpr int64_t kMostElements = 1 << 21;  // 8 MB of ids
  if (!to.type.shape) return std::nullopt;
  Shape tail, strides = strides_of(map.dims);
  double size = 1;
  for (size_t axis = 0; axis < map.dims.size(); ++axis) {
    const bool varies = map.dims[axis] > 1;
    tail.push_back(varies ? map.dims[axis] : size > 1 ? (*from.type.shape)[axis].size : 1);
    if (tail.back() <= 0) return std::nullopt;
    if (!varies) strides[axis] = 0;
    size *= static_cast<double>(tail.back());
  }
  Shape dims(to.type.shape->size(), 1);
  double covered = 1;
  for (size_t axis = dims.size(); covered < size && axis-- > 0;) {
    dims[axis] = (*to.type.shape)[axis].size;
    if (dims[axis] <= 0) return std::nullopt;
    covered *= static_cast<double>(dims[axis]);
  }
  if (covered != size || size > kMostElements || dims.empty()) return std::nullopt;
  ChannelMap result{dims, strided(map, tail, strides).ids};
  for (size_t axis = dims.size(); axis-- > 0;) {
    const ChannelMap first = narrowed(result, static_cast<int64_t>(axis), 0, 1);
    Shape repeating = strides_of(first.dims);
    repeating[axis] = 0;
    if (strided(first, result.dims, repeating).ids == result.ids) result = first;
  }
  return result;
}

std::optional<ChannelMap> gathered(const Node& node, ChannelMap map) {
  const Weight* indices = node.constant_input(1);
  const int64_t axis = from_front(node.integer("axis", 0), map.dims.size());
  if (!indices || !indices->shape().empty() || axis < 0 || axis >= std::ssize(map.dims)) return std::nullopt;
  const int64_t index = from_front(to_integer(indices->load()), map.dims[axis]);
  if (map.dims[axis] > 1 && (index < 0 || index >= map.dims[axis])) return std::nullopt;
  map = narrowed(map, axis, index, 1);
  map.dims.erase(map.dims.begin() + axis);
  return map;
}

std::optional<ChannelMap> sliced(const Node& node, ChannelMap map) {
  const auto list = [&](size_t input) {
    return node.constant_input(input) ? to_integers(node.constant_input(input)->load()) : Shape{};
  };
  const Shape starts = list(1), ends = list(2), axes = list(3), steps = node.input(4) ? list(4) : Shape(axes.size(), 1);
  if (axes.empty()) return std::nullopt;
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t axis = from_front(axes[index], map.dims.size());
    if (axis < 0 || axis >= std::ssize(map.dims)) return std::nullopt;
    const int64_t size = map.dims[axis];
    if (size == 1) continue;
    if (index >= std::min({starts.size(), ends.size(), steps.size()}) || steps[index] < 1) return std::nullopt;
    const int64_t start = std::clamp<int64_t>(from_front(starts[index], size), 0, size);
    const int64_t end = std::clamp<int64_t>(from_front(ends[index], size), 0, size),
                  step = std::min(steps[index], size);
    if (end <= start) return std::nullopt;
    map = narrowed(map, axis, start, (end - start + step - 1) / step, step);
  }
  return map;
}

std::vector<ChannelMap> split(const Node& node, const ChannelMap& map) {
  const int64_t axis = from_front(node.integer("axis", 0), map.dims.size());
  if (axis < 0 || axis >= std::ssize(map.dims)) return {};
  std::vector<ChannelMap> parts;
  int64_t start = 0;
  for (const Value* output : node.outputs()) {
    if (!output || !output->type.shape || output->type.shape->size() != map.dims.size()) return {};
    const int64_t count = (*output->type.shape)[axis].size;
    if (map.dims[axis] > 1 && (count <= 0 || start + count > map.dims[axis])) return {};
    parts.push_back(trimmed(narrowed(map, axis, start, count)));
    start += count;
  }
  return parts;
}

}  // namespace

std::vector<ChannelMap> move_channels(const Node& node, const ChannelMap& input) {
  std::optional<ChannelMap> map = aligned(input, *node.input(0));
  if (!map) return {};
  if (node.is("Split")) return split(node, *map);
  if (node.is("Transpose")) {
    map = transposed(node, *map);
  } else if (has_trait(node, kReshapes)) {
    map = reshaped(*map, *node.input(0), *node.output());
  } else if (node.is("Gather")) {
    map = gathered(node, *map);
  } else if (node.is("Slice")) {
    map = sliced(node, *map);
  } else {
    return {};
  }
  return map && !map->dims.empty() ? std::vector{trimmed(*map)} : std::vector<ChannelMap>{};
}

std::optional<ChannelMap> join_channels(const Node& concat, const std::vector<const ChannelMap*>& parts) {
  const auto& shape = concat.output()->type.shape;
  if (!shape) return std::nullopt;
  const int64_t axis = from_front(concat.integer("axis", 0), shape->size());
  if (axis < 0 || axis >= std::ssize(*shape)) return std::nullopt;
  ChannelMap joined{Shape(shape->size() - axis, 1), {}};
  for (const ChannelMap* part : parts) {
    if (!is_single_axis(*part, joined.dims.size() - 1)) return std::nullopt;
    joined.ids.insert(joined.ids.end(), part->ids.begin(), part->ids.end());
  }
  joined.dims[0] = std::ssize(joined.ids);
  return joined.dims[0] == (*shape)[axis].size ? std::optional(joined) : std::nullopt;
}

bool is_uniform_along(const ChannelMap& map, const Value& value, int64_t axis) {
  const std::optional<ChannelMap> full = aligned(map, value);
  if (!full) return false;
  axis = from_front(axis, full->dims.size());
  return axis >= 0 && axis < std::ssize(full->dims) && full->dims[axis] == 1;
}

bool is_single_axis(const ChannelMap& map, size_t trailing) {
  return map.dims.size() == trailing + 1 && map.dims[0] == std::ssize(map.ids);
}

}  // namespace mpconvert
