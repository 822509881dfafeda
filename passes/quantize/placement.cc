// For ONNX Runtime, a convolution's result is quantized where it is made, and stays so through the cheap operators
// that lead to the next linear layer:
//
//   DQ -> Conv -> Relu -> Q DQ -> MaxPool -> Q DQ -> Conv -> Q DQ -> Add -> Relu -> Q DQ -> Conv
//
// MatMuls have kernels with a float result, so their pairs sit on their inputs only, as all do for the other
// targets.
#include "passes/quantize/placement.h"

#include <algorithm>
#include <set>

#include "targets/profile.h"

namespace mpconvert {
namespace {

// A Concat of parts whose ranges differ by more than this stays in float: the narrowest would lose four bits.
constexpr float kMostConcatSpread = 16;
// A part that has other readers too takes its Concat's grid only if that is at most so much coarser: about
// what rounding twice would cost it.
constexpr float kMostWidening = 1.5F;

bool keeps_grid(const Node& node) { return has_trait(node, kSelects) || node.is("Relu"); }

std::vector<Value*> data_inputs(const Node& node) {
  return keeps_grid(node) ? std::vector{node.input(0)} : node.inputs();
}

Range hull(Range a, Range b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }
float width(Range range) { return range.max - range.min; }

class Placer {
 public:
  Placer(const Model& model, const std::vector<LinearLayer>& linears, const Plan& plan, const PassSettings& settings)
      : nodes_(model.graph->all_nodes()),
        opset_(model.opset()),
        plan_(plan),
        settings_(settings),
        target_(target_profile(settings.target)),
        format_(requested_scheme(settings).activations) {
    // Only linear layers take activations in blocks.
    if (format_of(format_).block > 0) format_ = format_of(format_).wider;
    for (const LinearLayer& linear : linears) linears_[linear.node] = &linear;
  }

  Placement run() {
    find_wanted();
    for (Node* node : nodes_) {
      if (const auto found = linears_.find(node); found != linears_.end()) {
        place_layer(*found->second);
      } else if (may_follow(*node) && !absorbed_.contains(node)) {
        fuses(*node) ? place_follower(*node) : place_inputs_only(*node);
      }
    }
    for (const auto& [value, group] : groups_of_) {
      placement_.held[value] = {grid_of(*value), sources_.contains(value) ? value : nullptr};
    }
    for (const Use& use : reads_) {
      const Value& value = *use.node->input(use.index);
      const Scheme& scheme = entry(*use.node).scheme;
      const bool has_own_format = linears_.contains(use.node) && scheme.activations != format_;
      placement_.reads.emplace_back(use,
                                    has_own_format ? *planned_grid(value, scheme.activations, plan_) : grid_of(value));
    }
    return std::move(placement_);
  }

 private:
  // Values that share one grid. `parent` joins it to a wider group.
  struct Group {
    Range range;
    size_t parent;
    bool single_path = true;  // each of its values has one reader
  };

  const NodePlan& entry(const Node& node) const {
    static const NodePlan unplanned;
    const auto found = plan_.nodes.find(node.name);
    return found == plan_.nodes.end() ? unplanned : found->second;
  }

  std::optional<Grid> planned(const Value& value) const { return planned_grid(value, format_, plan_); }

  bool has_static_grid(const Value* value) const {
    const std::optional<Grid> grid = value ? planned(*value) : std::nullopt;
    return grid && grid->is_static() && (!is_half(value->dtype()) || opset_ >= kHalfQuantizeOpset);
  }

  bool is_held(const Value* value) const { return groups_of_.contains(value); }

  Group& group_of(const Value& value) {
    size_t index = groups_of_.at(&value);
    while (groups_[index].parent != index) index = groups_[index].parent;
    return groups_[index];
  }

  Grid grid_of(const Value& value) {
    return is_held(&value) ? static_grid(group_of(value).range, format_, value.dtype()) : *planned(value);
  }

  bool may_follow(const Node& node) const {
    const NodePlan& planned = entry(node);
    return can_follow(node) && !planned.float_output && !(planned.pinned && !planned.scheme.is_quantized());
  }

  // There are no integer kernels with 16-bit scales or codes, so there a pair after a node would only add noise.
  bool fuses(const Node& node) const {
    return target_.pairs == PairPlacement::chains && !is_half(node.output()->dtype()) && info(format_).bits == 8;
  }

  bool is_forced(const Node& node) const { return settings_.int8.quantize_all || entry(node).scheme.is_quantized(); }

  // The values from which a quantized linear layer can be reached through cheap operators.
  void find_wanted() {
    for (auto it = nodes_.rbegin(); it != nodes_.rend(); ++it) {
      const Node& node = **it;
      if (const auto found = linears_.find(&node); found != linears_.end()) {
        for (const size_t input : found->second->activations) wanted_.insert(node.input(input));
      } else if (clamp_bounds(node) ? leads_on(node) : may_follow(node) && leads_on(node)) {
        for (const Value* input : data_inputs(node)) wanted_.insert(input);
      }
    }
  }

  bool leads_on(const Node& node) const {
    return std::any_of(node.outputs().begin(), node.outputs().end(),
                       [&](const Value* out) { return wanted_.contains(out); });
  }

  // The node's result, or that of a Relu or Clip after it which the quantizer's own clamping makes needless.
  Value* result_of(const Node& node) const {
    const Node* reader = node.output()->sole_reader();
    const std::optional<Range> bounds = reader ? clamp_bounds(*reader) : std::nullopt;
    if (!bounds || &reader->graph() != &node.graph() || !has_static_grid(reader->output())) return node.output();
    const Grid grid = *planned(*reader->output());
    const bool inside = format_of(format_).is_affine() &&
                        grid.scale * static_cast<float>(-grid.zero_point) >= bounds->min &&
                        grid.scale * (format_of(format_).highest - static_cast<float>(grid.zero_point)) <= bounds->max;
    return inside ? reader->output() : node.output();
  }

  void hold(const Value& value, size_t group) {
    groups_of_[&value] = group;
    if (!value.sole_reader()) group_of(value).single_path = false;
  }

  void hold_result(const Node& node) {
    const Value& result = *result_of(node);
    if (result.producer() != &node) {
      absorbed_.insert(result.producer());
      placement_.followers.emplace_back(result.producer(), format_);
    }
    groups_.push_back({planned(result)->range, groups_.size()});
    hold(result, groups_.size() - 1);
    sources_.insert(&result);
  }

  void read_inputs(Node& node) {
    for (size_t index = 0; index < data_inputs(node).size(); ++index) reads_.push_back({&node, index});
  }

  void place_layer(const LinearLayer& linear) {
    Node& node = *linear.node;
    bool all_static = true;
    for (const size_t input : linear.activations) {
      if (is_dequantized(node.input(input))) continue;
      reads_.push_back({&node, input});
      all_static = all_static && has_static_grid(node.input(input));
    }
    if (fuses(node) && node.is("Conv") && all_static && !entry(node).float_output && has_static_grid(result_of(node))) {
      hold_result(node);
    }
  }

  void place_follower(Node& node) {
    if (!leads_on(node) && !is_forced(node)) return;
    const std::vector<Value*> inputs = data_inputs(node);
    const auto ready = [&](const Value* input) {
      if (is_held(input)) return &input->graph() == &node.graph();
      return is_forced(node) && !keeps_grid(node) && has_static_grid(input) && !is_dequantized(input);
    };
    if (!std::all_of(inputs.begin(), inputs.end(), ready)) {
      // A gate that is computed in float from a pool of open size need not take its whole map out of integers.
      const auto range = plan_.ranges.find(node.output()->origin_name());
      if (node.is("Sigmoid") && range != plan_.ranges.end() && range->second.is_bound && has_static_grid(node.output()))
        hold_result(node);
      return;
    }
    if (keeps_grid(node)) {
      for (const Value* output : node.outputs()) {
        if (output) hold(*output, groups_of_.at(inputs[0]));
      }
    } else {
      if (!has_static_grid(result_of(node)) || (node.is("Concat") && !have_similar_ranges(inputs))) return;
      hold_result(node);
      if (node.is("Concat") && is_held(node.output())) share_grid(node);
    }
    read_inputs(node);
    placement_.followers.emplace_back(&node, format_);
  }

  bool have_similar_ranges(const std::vector<Value*>& values) {
    std::vector<float> widths;
    for (const Value* value : values) widths.push_back(width(grid_of(*value).range));
    const auto [least, most] = std::minmax_element(widths.begin(), widths.end());
    return *most <= *least * kMostConcatSpread;
  }

  // A part that is made on its Concat's grid is rounded once, not twice.
  void share_grid(const Node& concat) {
    for (const Value* input : concat.inputs()) {
      if (!is_held(input)) continue;
      Group &whole = group_of(*concat.output()), &part = group_of(*input);
      const Range joined = hull(whole.range, part.range);
      // A Relu that was left to the quantizer needs the zero point to stay at 0.
      if (&part == &whole || (part.range.min == 0) != (whole.range.min == 0)) continue;
      if (is_clipped(part) || width(joined) > width(whole.range) * kMostWidening) continue;
      if (!part.single_path && width(joined) > width(part.range) * kMostWidening) continue;
      whole.range = joined;
      whole.single_path = whole.single_path && part.single_path;
      part.parent = whole.parent;
    }
  }

  // Whether a Clip was left to the group's quantizer, so that its range must not grow.
  bool is_clipped(const Group& group) {
    return std::any_of(absorbed_.begin(), absorbed_.end(),
                       [&](const Node* clamp) { return clamp->is("Clip") && &group_of(*clamp->output()) == &group; });
  }

  bool is_quantized_convolution(const Value* value) const {
    return value->producer() && value->producer()->is("Conv") && linears_.contains(value->producer()) &&
           value->sole_reader() && !entry(*value->producer()).float_output;
  }

  // These runtimes move pairs through the operators that keep a grid by themselves.
  void place_inputs_only(Node& node) {
    const std::vector<Value*> inputs = data_inputs(node);
    const auto ready = [&](const Value* input) { return has_static_grid(input) && !is_dequantized(input); };
    if (keeps_grid(node) || !std::all_of(inputs.begin(), inputs.end(), ready)) return;
    if (target_.pairs == PairPlacement::chains) return;
    if (node.is("Add") && (is_quantized_convolution(inputs[0]) || is_quantized_convolution(inputs[1]))) {
      if (target_.pairs == PairPlacement::skip_inputs) {
        reads_.push_back({&node, is_quantized_convolution(inputs[0]) ? size_t{1} : size_t{0}});
      } else {
        read_inputs(node);
      }
    } else if (is_forced(node) && (!node.is("Concat") || have_similar_ranges(inputs))) {
      read_inputs(node);
    } else {
      return;
    }
    placement_.followers.emplace_back(&node, format_);
  }

  const std::vector<Node*> nodes_;
  const int64_t opset_;
  const Plan& plan_;
  const PassSettings& settings_;
  const TargetProfile& target_;
  DType format_;
  std::map<const Node*, const LinearLayer*> linears_;
  std::set<const Value*> wanted_, sources_;
  std::set<const Node*> absorbed_;
  std::vector<Group> groups_;
  std::map<const Value*, size_t> groups_of_;
  std::vector<Use> reads_;
  Placement placement_;
};

}  // namespace

bool can_follow(const Node& node) { return node.output() && (keeps_grid(node) || has_trait(node, kRequantizes)); }

Placement place_pairs(const Model& model, const std::vector<LinearLayer>& linears, const Plan& plan,
                      const PassSettings& settings) {
  return Placer(model, linears, plan, settings).run();
}

}  // namespace mpconvert
