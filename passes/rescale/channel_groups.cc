#include "passes/rescale/channel_groups.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "core/cast.h"
#include "graph/edit.h"

namespace mpconvert {
namespace {

class IdSets {
 public:
  void grow(size_t size) {
    while (parents_.size() < size) parents_.push_back(static_cast<int>(parents_.size()));
  }
  size_t size() const { return parents_.size(); }
  int find(int id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }
  void join(int a, int b) { parents_[find(b)] = find(a); }

 private:
  std::vector<int> parents_;
};

const Weight* fp32_constant(const Node& node, size_t input) {
  const Weight* weight = node.constant_input(input);
  return weight && weight->dtype() == DType::fp32 && !node.input(input)->is_input() ? weight : nullptr;
}

// Twins take the same factors. With any other second reader, the weight would have to be stored twice.
bool has_only_twins(const Value& weight) {
  const Node* first = weight.uses().front().node;
  return !weight.is_output() && std::ranges::all_of(weight.uses(), [&](const Use& use) {
    return use.index == 1 && (use.node == first || are_twins(*use.node, *first));
  });
}

bool is_first_twin(const LinearLayer& layer) { return layer.node->input(1)->uses().front().node == layer.node; }

std::optional<LinearLayer> find_editable_layer(Node& node) {
  const std::optional<LinearLayer> linear = find_linear_layer(node);
  const bool editable = linear && linear->weight && linear->weight->axis && fp32_constant(node, 1) &&
                        has_only_twins(*node.input(1)) &&
                        (linear->is_convolution() || node.constant_input(1)->shape().size() == 2);
  return editable && node.integer("transA", 0) == 0 ? linear : std::nullopt;
}

size_t trailing_axes(const LinearLayer& layer) {
  return layer.is_convolution() ? layer.node->constant_input(1)->shape().size() - 2 : 0;
}

ConstantEdit weight_edit(const LinearLayer& layer, const std::vector<int>& ids, bool of_outputs) {
  const Shape& shape = layer.node->constant_input(1)->shape();
  const int64_t groups = layer.node->integer("group", 1);
  ConstantEdit edit{{layer.node, 1}, shape, ids, layer.weight->matrix.taps, of_outputs, true};
  if ((*layer.weight->axis == 0) == of_outputs) {
    edit.inner *= shape[1];
  } else if (groups > 1) {  // the second axis starts again with each group
    edit.ids.clear();
    for (int64_t row = 0; row < shape[0]; ++row) {
      const auto first = ids.begin() + row / (shape[0] / groups) * shape[1];
      edit.ids.insert(edit.ids.end(), first, first + shape[1]);
    }
  }
  return edit;
}

// For a constant that broadcasts against a value with this map: one number, or one for each channel.
std::optional<ConstantEdit> operand_edit(Node& node, size_t input, const ChannelMap& map, bool divide) {
  const Weight* weight = fp32_constant(node, input);
  if (!weight || !is_single_axis(map, map.dims.size() - 1)) return std::nullopt;
  Shape shape = map.dims;
  if (weight->shape().size() > shape.size()) shape.insert(shape.begin(), weight->shape().size() - shape.size(), 1);
  if (weight->size() != 1 && weight->shape() != shape) return std::nullopt;
  return ConstantEdit{{&node, input}, shape, map.ids, 1, divide};
}

// Whether a convolution's integers reach the value unbroken, so that a Mul would come too late and cut the chain.
bool follows_convolution(const Value& value) {
  const Node* node = value.producer();
  while (node && (has_trait(*node, kSelects | kClamps | kAveragePool) || node->is("Add") || node->is("Concat"))) {
    node = node->input(0)->producer();
  }
  return node && (node->is("Conv") || node->is("DequantizeLinear"));
}

class Tracer {
 public:
  std::vector<ChannelGroup> run(const Graph& graph) {
    const std::vector<Node*> nodes = graph.all_nodes();
    for (Node* node : nodes) {
      if (has_trait(*node, kReadsShape) || (node->input(0) && node->output() && trace(*node))) continue;
      for (const Value* input : node->inputs()) fix(input);
    }
    for (const ChannelGroup::Member& member : all_.members) {
      if (member.value->is_output()) fix(member.value);
    }
    tie_twins(all_.readers);
    tie_twins(all_.writers);
    std::vector<ChannelGroup> groups = separate();
    add_multiplied_groups(nodes, groups);
    return groups;
  }

 private:
  const ChannelMap* map_of(const Value* value) const {
    const auto found = maps_.find(value);
    return found == maps_.end() ? nullptr : &found->second;
  }

  void set_map(Value* value, const ChannelMap& map) {
    maps_[value] = map;
    all_.members.push_back({value, map});
  }

  ChannelMap fresh_map(int64_t channels, size_t trailing) {
    ChannelMap map{Shape(trailing + 1, 1), std::vector<int>(channels)};
    map.dims[0] = channels;
    std::iota(map.ids.begin(), map.ids.end(), static_cast<int>(same_.size()));
    same_.grow(same_.size() + channels);
    return map;
  }

  void fix(const Value* value) {
    if (const ChannelMap* map = map_of(value)) fixed_.insert(fixed_.end(), map->ids.begin(), map->ids.end());
  }

  // False if the node can't cope with rescaled inputs.
  bool trace(Node& node) {
    if (const std::optional<LinearLayer> layer = find_editable_layer(node)) return trace_layer(*layer);
    if (has_trait(node, kChannelGain | kRowGain)) {
      start_at_normalization(node);
      return false;
    }
    if (has_trait(node, kMultiplies)) return trace_layer(node);
    if (has_trait(node, kAdds) && node.inputs().size() == 2) return trace_sum(node);
    if (node.is("Concat")) return trace_concat(node);
    const ChannelMap* map = map_of(node.input(0));
    const auto has_map = [&](const Value* input) { return map_of(input) != nullptr; };
    if (!map || std::any_of(node.inputs().begin() + 1, node.inputs().end(), has_map)) return false;
    const std::vector<ChannelMap> maps = keeps_channels(node, *map) ? std::vector{*map} : move_channels(node, *map);
    for (size_t index = 0; index < maps.size(); ++index) set_map(node.output(index), maps[index]);
    return !maps.empty();
  }

  // Whether f(x / s) = f(x) / s, channel by channel.
  static bool keeps_channels(const Node& node, const ChannelMap& map) {
    if (has_trait(node, kPiecewiseLinear) || node.is("Identity") || node.is("Neg")) return true;
    const auto &before = node.input(0)->type.shape, &after = node.output()->type.shape;
    if (!before || before->size() < 3 || !is_single_axis(map, before->size() - 2)) return false;
    if (has_trait(node, kMaxPool | kAveragePool)) return true;
    if (node.is("Pad")) {
      const Shape pads =
          node.constant_input(1) && !node.input(3) ? to_integers(node.constant_input(1)->load()) : Shape{};
      return pads.size() == 2 * before->size() && pads[1] == 0 && pads[before->size() + 1] == 0 &&
             (!node.input(2) || scalar_constant(node.input(2)) == 0.0);
    }
    return node.is("Resize") && node.text("coordinate_transformation_mode", "") != "tf_crop_and_resize" &&
           (!after || after->size() != before->size() || (*after)[1].size < 0 ? next_reads_channels(node, map)
                                                                              : (*after)[1].size == map.dims[0]);
  }

  // A Resize to computed sizes has no inferred shape, but what reads it may show that the channels stay.
  static bool next_reads_channels(const Node& resize, const ChannelMap& map) {
    Node* reader = resize.output()->sole_reader();
    const std::optional<LinearLayer> layer = reader ? find_editable_layer(*reader) : std::nullopt;
    return layer && layer->is_convolution() && layer->weight->matrix.inputs() == map.dims[0];
  }

  bool trace_layer(const LinearLayer& layer) {
    Node& node = *layer.node;
    const WeightMatrix& matrix = layer.weight->matrix;
    const ChannelMap* input = map_of(node.input(0));
    if (input && is_single_axis(*input, trailing_axes(layer)) && input->dims[0] == matrix.inputs()) {
      all_.readers.push_back({layer, input->ids});
      if (is_first_twin(layer)) all_.edits.push_back(weight_edit(layer, input->ids, false));
    } else {
      fix(node.input(0));
    }
    fix(node.input(2));
    const ChannelMap output = fresh_map(matrix.outputs(), trailing_axes(layer));
    if (node.input(2)) {
      const std::optional<ConstantEdit> bias = operand_edit(node, 2, {{matrix.outputs()}, output.ids}, true);
      if (!bias) return true;
      all_.edits.push_back(*bias);
    }
    all_.writers.push_back({layer, output.ids});
    if (is_first_twin(layer)) all_.edits.push_back(weight_edit(layer, output.ids, true));
    set_map(node.output(), output);
    return true;
  }

  // Channels stay as they are unless they were traced for every twin.
  void tie_twins(const std::vector<ChannelGroup::Layer>& layers) {
    std::map<const Value*, std::vector<const std::vector<int>*>> by_weight;
    for (const ChannelGroup::Layer& layer : layers) by_weight[layer.linear.node->input(1)].push_back(&layer.ids);
    for (const ChannelGroup::Layer& layer : layers) {
      const Value* weight = layer.linear.node->input(1);
      const auto& twins = by_weight.at(weight);
      if (twins.size() < weight->uses().size()) fixed_.insert(fixed_.end(), layer.ids.begin(), layer.ids.end());
      for (size_t at = 0; at < layer.ids.size(); ++at) same_.join(twins.front()->at(at), layer.ids[at]);
    }
  }

  void start_at_normalization(Node& node) {
    const Weight* gain = fp32_constant(node, 1);
    const auto& shape = node.input(0)->type.shape;
    const bool channels_first = has_trait(node, kChannelGain);
    if (!gain || gain->shape().size() != 1 || gain->size() < 2 || (channels_first && (!shape || shape->size() < 2)))
      return;
    const ChannelMap map = fresh_map(gain->size(), channels_first ? shape->size() - 2 : 0);
    const ChannelMap flat{gain->shape(), map.ids};
    if (node.input(2)) {
      const std::optional<ConstantEdit> offset = operand_edit(node, 2, flat, true);
      if (!offset) return;
      all_.edits.push_back(*offset);
    }
    all_.edits.push_back(*operand_edit(node, 1, flat, true));
    set_map(node.output(), map);
  }

  // A constant factor can start channels, and a single number lets them pass.
  bool trace_layer(Node& node) {
    const size_t constant = node.is("Mul") && fp32_constant(node, 0) ? 0 : 1;
    const Weight* factor = fp32_constant(node, constant);
    if (!factor) return false;
    const ChannelMap* input = map_of(node.input(1 - constant));
    if (input && factor->size() == 1) {
      set_map(node.output(), *input);
      return true;
    }
    Shape dims = factor->shape();
    while (!dims.empty() && dims.front() == 1) dims.erase(dims.begin());
    if (dims.empty()) dims = convolution_channels(*node.output());
    if (dims.empty() || dims[0] != element_count(dims)) return false;
    const ChannelMap map = fresh_map(dims[0], dims.size() - 1);
    const std::optional<ConstantEdit> edit = operand_edit(node, constant, map, node.is("Mul"));
    if (!edit) return false;
    all_.edits.push_back(*edit);
    set_map(node.output(), map);
    return false;
  }

  // A single factor is spread over the channels only for a convolution: before a MatMul it is most likely
  // part of a GELU, which runtimes would no longer recognize.
  static Shape convolution_channels(const Value& value) {
    for (const Use& use : value.uses()) {
      const std::optional<LinearLayer> layer = use.index == 0 ? find_editable_layer(*use.node) : std::nullopt;
      if (!layer || !layer->is_convolution()) continue;
      Shape dims(trailing_axes(*layer) + 1, 1);
      dims[0] = layer->weight->matrix.inputs();
      return dims;
    }
    return {};
  }

  bool trace_sum(Node& node) {
    const size_t other = map_of(node.input(0)) ? 1 : 0;
    const ChannelMap* map = map_of(node.input(1 - other));
    if (!map) return false;
    if (map_of(node.input(other))) {
      if (!unite(*map, *map_of(node.input(other)))) return false;
    } else if (const std::optional<ConstantEdit> edit = operand_edit(node, other, *map, true)) {
      all_.edits.push_back(*edit);
    } else {
      return false;
    }
    set_map(node.output(), *map);
    return true;
  }

  bool unite(const ChannelMap& a, const ChannelMap& b) {
    if (a.dims != b.dims) return false;
    for (size_t index = 0; index < a.ids.size(); ++index) same_.join(a.ids[index], b.ids[index]);
    return true;
  }

  bool trace_concat(Node& node) {
    std::vector<const ChannelMap*> parts;
    for (const Value* input : node.inputs()) {
      if (!map_of(input)) return false;
      parts.push_back(map_of(input));
    }
    std::optional<ChannelMap> joined = join_channels(node, parts);
    if (!joined && is_uniform_along(*parts[0], *node.input(0), node.integer("axis", 0)) &&
        std::all_of(parts.begin(), parts.end(), [&](const ChannelMap* part) { return unite(*parts[0], *part); })) {
      joined = *parts[0];
    }
    if (joined) set_map(node.output(), *joined);
    return joined.has_value();
  }

  // Splits all that was traced into groups, and numbers each one's channels from 0.
  std::vector<ChannelGroup> separate() {
    IdSets meeting = same_;
    for (const ChannelGroup::Member& member : all_.members) {
      for (const int id : member.map.ids) meeting.join(member.map.ids[0], id);
    }
    std::vector<ChannelGroup> groups;
    std::vector<int> group_index(same_.size(), -1), local(same_.size(), -1);
    const auto renumber = [&](std::vector<int>& ids) -> ChannelGroup& {
      int& index = group_index[meeting.find(ids.at(0))];
      if (index < 0) {
        index = static_cast<int>(groups.size());
        groups.emplace_back();
      }
      ChannelGroup& group = groups[index];
      for (int& id : ids) {
        int& number = local[same_.find(id)];
        if (number < 0) {
          number = static_cast<int>(group.fixed.size());
          group.fixed.push_back(false);
        }
        id = number;
      }
      return group;
    };
    for (ChannelGroup::Member& member : all_.members) {
      ChannelGroup& group = renumber(member.map.ids);
      group.members.push_back(member);
      if (has_trait(*member.value->producer(), kPiecewiseLinear | kMaxPool)) group.is_linear = false;
    }
    for (ChannelGroup::Layer& layer : all_.writers) renumber(layer.ids).writers.push_back(layer);
    for (ChannelGroup::Layer& layer : all_.readers) renumber(layer.ids).readers.push_back(layer);
    for (ConstantEdit& edit : all_.edits) renumber(edit.ids).edits.push_back(edit);
    for (const int id : fixed_) groups[group_index[meeting.find(id)]].fixed[local[same_.find(id)]] = true;
    std::erase_if(groups, [](const ChannelGroup& group) {
      return group.readers.empty() || std::find(group.fixed.begin(), group.fixed.end(), false) == group.fixed.end();
    });
    return groups;
  }

  // A group for each value whose readers are in none so far.
  static void add_multiplied_groups(const std::vector<Node*>& nodes, std::vector<ChannelGroup>& groups) {
    std::map<const Value*, size_t> group_of;
    for (size_t index = 0; index < groups.size(); ++index) {
      for (const ChannelGroup::Member& member : groups[index].members) group_of[member.value] = index;
    }
    for (Node* node : nodes) {
      const std::optional<LinearLayer> layer = find_editable_layer(*node);
      if (!layer || !is_first_twin(*layer)) continue;
      ChannelMap map{Shape(trailing_axes(*layer) + 1, 1), std::vector<int>(layer->weight->matrix.inputs())};
      map.dims[0] = std::ssize(map.ids);
      std::iota(map.ids.begin(), map.ids.end(), 0);
      const std::vector<Use>& twins = node->input(1)->uses();
      std::set<size_t> homes;
      for (const Use& twin : twins) {
        if (const auto found = group_of.find(twin.node->input(0)); found != group_of.end()) homes.insert(found->second);
      }
      const auto cannot_join = [](const Use& twin) {
        return !find_editable_layer(*twin.node) || follows_convolution(*twin.node->input(0));
      };
      if (homes.size() > 1 || std::ranges::any_of(twins, cannot_join)) continue;
      const size_t index = homes.empty() ? groups.size() : *homes.begin();
      if (homes.empty()) groups.push_back({.fixed = std::vector<bool>(map.ids.size()), .needs_multiply = true});
      ChannelGroup& group = groups[index];
      if (!group.needs_multiply || (!homes.empty() && group.members[0].map.dims != map.dims)) continue;
      for (const Use& twin : twins) {
        Value* input = twin.node->input(0);
        if (group_of.emplace(input, index).second) group.members.push_back({input, map});
        group.readers.push_back({*find_linear_layer(*twin.node), map.ids});
      }
      group.edits.push_back(weight_edit(*layer, map.ids, false));
    }
  }

  IdSets same_;  // ids that must take the same factor
  std::vector<int> fixed_;
  std::map<const Value*, ChannelMap> maps_;
  ChannelGroup all_;
};

}  // namespace

std::vector<ChannelGroup> find_channel_groups(const Graph& graph) { return Tracer().run(graph); }

}  // namespace mpconvert
