// Finds the channels that can be divided by a factor where they are made, and multiplied by it again in the weights of
// the layers that read them, with nothing in between that would notice.
#pragma once

#include "graph/linear_layer.h"
#include "passes/rescale/channel_map.h"

namespace mpconvert {

// Element i of a constant, once broadcast to `shape`, takes the factor of ids[i / inner % ids.size()].
struct ConstantEdit {
  Use use;
  Shape shape;
  std::vector<int> ids;
  int64_t inner = 1;
  bool divide = false;
  bool for_all_readers = false;  // else other readers keep the constant as it was
};

// Channels that meet in some value. Their ids count from 0.
struct ChannelGroup {
  struct Member {
    Value* value;
    ChannelMap map;
  };
  struct Layer {
    LinearLayer linear;
    std::vector<int> ids;
  };
  std::vector<bool> fixed;  // for each id: something reads it that can't undo a factor
  std::vector<Member> members;
  std::vector<Layer> writers, readers;
  std::vector<ConstantEdit> edits;
  // Nothing before the members can take the factors, so a Mul must be put between each and its readers.
  bool needs_multiply = false;
  // All that lies between is linear, so a factor may be negative too.
  bool is_linear = true;
};

// In running order.
std::vector<ChannelGroup> find_channel_groups(const Graph& graph);

}  // namespace mpconvert
