// Says which channel each element of a value belongs to, and follows that through the operators that move data.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace mpconvert {

// A tensor of channel ids that broadcasts against the value: [C, 1, 1] for a picture, [C] for rows.
struct ChannelMap {
  Shape dims;
  std::vector<int> ids;
};

// The maps of the outputs of an operator that moves data, given that of its first input. Empty if they can't be known.
std::vector<ChannelMap> move_channels(const Node& node, const ChannelMap& input);

// The map of a Concat's result. Absent unless the parts are joined along the one axis on which their ids vary.
std::optional<ChannelMap> join_channels(const Node& concat, const std::vector<const ChannelMap*>& parts);

// Whether the ids are the same all along this axis of `value`. False if that can't be known.
bool is_uniform_along(const ChannelMap& map, const Value& value, int64_t axis);

// Whether the ids vary along exactly one axis, which has `trailing` axes after it.
bool is_single_axis(const ChannelMap& map, size_t trailing);

}  // namespace mpconvert
