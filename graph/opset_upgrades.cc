// One row for each entry in ONNX's changelog, from opset 6 on, after which an existing node would be invalid or compute
// something else. Versions that only add types, optional inputs or attributes with neutral defaults need none.
#include "graph/opset_upgrades.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/cast.h"
#include "core/error.h"

namespace mpconvert {
namespace {

using Rewriter = const NodeRewriter&;

std::optional<int64_t> rank_of(const Value* value) {
  return value && value->type.shape ? std::optional(std::ssize(*value->type.shape)) : std::nullopt;
}

// Moves a list of integers from an attribute to an input.
void to_input(Rewriter r, const std::string& attribute, size_t input) {
  const Shape list = r.node().integers(attribute);
  if (!list.empty()) r.node().set_input(input, r.integers(list));
  r.node().attributes.erase(attribute);
}

void axes_to_input(Rewriter r) { to_input(r, "axes", 1); }

// Gives input 1 trailing axes of size 1, so that its first axis meets `axis` of input 0.
void align_at(Rewriter r, int64_t axis) {
  Node& node = r.node();
  const auto full = rank_of(node.input(0)), own = rank_of(node.input(1));
  if (!full || !own) throw UnsupportedError(node, " broadcasts along an axis of values whose rank is not known");
  Shape axes(std::max<int64_t>(*full - (axis < 0 ? axis + *full : axis) - *own, 0));
  std::iota(axes.begin(), axes.end(), *own);
  if (*own > 0) node.set_input(1, r.unsqueeze(node.input(1), axes));
}

// Before opset 7, `broadcast` and `axis` said where the second input lies in the first.
void numpy_broadcasting(Rewriter r) {
  if (r.node().integer("broadcast", 0) && r.node().has("axis")) align_at(r, r.node().integer("axis", 0));
  r.node().attributes.erase("broadcast");
  r.node().attributes.erase("axis");
}

// Before opset 7, a vector of slopes ran along the channels.
void prelu_slopes(Rewriter r) {
  if (rank_of(r.node().input(1)) == 1 && rank_of(r.node().input(0)) > 2) align_at(r, 1);
}

void keep_outputs(Rewriter r, size_t count) {
  Node& node = r.node();
  if (node.outputs().size() <= count) return;
  if (std::any_of(node.outputs().begin() + count, node.outputs().end(), is_needed)) {
    throw UnsupportedError(node, " has outputs for training, which later opsets lack");
  }
  Node* shorter = r.emit_main(node.op_type, node.inputs(), node.attributes)->producer();
  for (size_t i = 0; i < count; ++i) shorter->set_output(i, node.output(i));
  node.graph().erase(&node);
}

void drop_test_flags(Rewriter r) {
  Node& node = r.node();
  const bool infers = node.is("BatchNormalization") && node.integer("is_test", 0);
  for (const char* name : {"is_test", "broadcast", "output_sequence"}) node.attributes.erase(name);
  if (infers) keep_outputs(r, 1);
}

void upsample_scales_list(Rewriter r) {
  Node& node = r.node();
  node.attributes["scales"] = node.reals("scales", {1, 1, node.real("height_scale", 1), node.real("width_scale", 1)});
  node.attributes.erase("height_scale");
  node.attributes.erase("width_scale");
  if (node.text("mode", "") == "bilinear") node.attributes["mode"] = std::string("linear");
}

// With spatial=0, the parameters have the shape of one item of the batch.
void batch_norm_spatial(Rewriter r) {
  Node& node = r.node();
  const bool by_element = node.integer("spatial", 1) == 0 && rank_of(node.input(1)) != 1;
  node.attributes.erase("spatial");
  if (!by_element) return;
  if (std::any_of(node.outputs().begin() + 1, node.outputs().end(), is_needed)) keep_outputs(r, 1);
  Value* guarded = r.emit("Add", {node.input(4), r.scalar_like(*node.input(0), node.real("epsilon", 1e-5F))});
  Value* factor = r.emit("Div", {node.input(1), r.emit("Sqrt", {guarded})});
  Value* scaled = r.emit_main("Mul", {r.emit("Sub", {node.input(0), node.input(3)}), factor});
  r.replace_with({r.emit("Add", {scaled, node.input(2)})});
}

// Before opset 14, having more than one output meant training.
void batch_norm_training(Rewriter r) {
  const auto& outputs = r.node().outputs();
  const bool trains = std::any_of(outputs.begin() + 1, outputs.end(), [](const Value* output) { return output; });
  if (trains) r.node().attributes["training_mode"] = int64_t{1};
  keep_outputs(r, trains ? 3 : 1);
}

void upsample_scales_input(Rewriter r) {
  r.node().set_input(1, r.constant(Tensor::vector(r.node().reals("scales"))));
  r.node().attributes.erase("scales");
}

void upsample_to_resize(Rewriter r) { r.node().op_type = "Resize"; }

void slice_inputs(Rewriter r) {
  to_input(r, "starts", 1);
  to_input(r, "ends", 2);
  to_input(r, "axes", 3);
}

void top_k_input(Rewriter r) {
  r.node().set_input(1, r.integers({r.node().integer("k", 1)}));
  r.node().attributes.erase("k");
}

// Before opset 10, the mask had the type of the data.
void dropout_mask(Rewriter r) {
  Node& node = r.node();
  Value* mask = node.output(1);
  if (!mask) return;
  Graph& graph = node.graph();
  node.set_output(1, graph.add_value(graph.unique_value_name(mask->name)));
  Node* convert = graph.add_node(node.next(), "Cast", graph.unique_node_name(node.name), {node.output(1)});
  const DType dtype = node.input(0)->dtype();
  convert->attributes["to"] = static_cast<int64_t>(dtype == DType::undefined ? DType::fp32 : dtype);
  convert->set_output(0, mask);
}

void dropout_ratio(Rewriter r) {
  if (r.node().has("ratio")) r.node().set_input(1, r.constant(Tensor::scalar(r.node().real("ratio", 0))));
  r.node().attributes.erase("ratio");
}

void clip_inputs(Rewriter r) {
  Node& node = r.node();
  for (const auto& [name, input] : {std::pair("min", 1), std::pair("max", 2)}) {
    if (node.has(name)) node.set_input(input, r.scalar_like(*node.input(0), node.real(name, 0)));
    node.attributes.erase(name);
  }
}

void pad_inputs(Rewriter r) {
  Node& node = r.node();
  to_input(r, "pads", 1);
  if (node.real("value", 0) != 0) node.set_input(2, r.scalar_like(*node.input(0), node.real("value", 0)));
  node.attributes.erase("value");
}

// Before opset 11, coordinates were asymmetric, and nearest rounded down on axes that grow and up on those that
// shrink. A node that may do both becomes two.
void resize_modes(Rewriter r) {
  Node& node = r.node();
  Value *x = node.input(0), *scales = node.input(1), *no_roi = r.constant(Tensor::zeros(DType::fp32, {0}));
  node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
  if (node.text("mode", "nearest") == "nearest") {
    const std::vector<float> known = scales->constant ? to_floats(scales->constant->load()) : std::vector{0.5F, 2.F};
    const bool shrinks = std::ranges::any_of(known, [](float scale) { return scale < 1; });
    const bool grows = std::ranges::any_of(known, [](float scale) { return scale > 1; });
    node.attributes["nearest_mode"] = std::string(shrinks ? "ceil" : "floor");
    if (shrinks && grows) {
      Value* one = r.constant(Tensor::scalar(1.F));
      x = r.emit("Resize", {x, no_roi, r.emit("Min", {scales, one})}, node.attributes);
      scales = r.emit("Max", {scales, one});
      node.attributes["nearest_mode"] = std::string("floor");
    }
  }
  node.set_inputs({x, no_roi, scales});
}

// Upsample never shrinks, which saves resize_modes() from allowing for it.
void upsample_to_later_resize(Rewriter r) {
  Node& node = r.node();
  node.op_type = "Resize";
  node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
  if (node.text("mode", "nearest") == "nearest") node.attributes["nearest_mode"] = std::string("floor");
  node.set_inputs({node.input(0), r.constant(Tensor::zeros(DType::fp32, {0})), node.input(1)});
}

// Opset 13 omits what was an empty tensor, and drops tf_half_pixel_for_nn, which lies half a pixel past half_pixel.
// ONNX Runtime still takes that mode with the roundings that have no equivalent.
void resize_optional_inputs(Rewriter r) {
  Node& node = r.node();
  for (const size_t input : {1, 2}) {
    if (node.constant_input(input) && node.constant_input(input)->size() == 0) node.set_input(input, nullptr);
  }
  if (node.text("coordinate_transformation_mode", "") != "tf_half_pixel_for_nn") return;
  const std::string rounding = node.text("nearest_mode", "round_prefer_floor");
  if (node.text("mode", "nearest") != "nearest" || (rounding != "floor" && rounding != "round_prefer_floor")) return;
  node.attributes["coordinate_transformation_mode"] = std::string("half_pixel");
  node.attributes["nearest_mode"] = std::string(rounding == "floor" ? "round_prefer_ceil" : "ceil");
}

// Before opset 13, they worked on all axes from `axis` on, taken as one.
void single_axis(Rewriter r) {
  Node& node = r.node();
  Value* x = node.input(0);
  const int64_t axis = node.integer("axis", 1), rank = rank_of(x).value_or(0), first = axis < 0 ? axis + rank : axis;
  node.attributes["axis"] = axis;
  const auto is_one = [](const Dim& dim) { return dim.size == 1; };
  const bool is_single =
      first >= 0 && first < rank && std::all_of(x->type.shape->begin() + first + 1, x->type.shape->end(), is_one);
  if (axis == -1 || is_single) return;
  Value* rows = r.emit_main(node.op_type, {r.emit("Flatten", {x}, {{"axis", axis}})}, {{"axis", int64_t{-1}}});
  r.replace_with({r.emit("Reshape", {rows, r.emit("Shape", {x})})});
}

void split_count(Rewriter r) {
  if (!r.node().input(1)) r.node().attributes["num_outputs"] = std::ssize(r.node().outputs());
}

void roi_align_offset(Rewriter r) {
  r.node().attributes["coordinate_transformation_mode"] = std::string("output_half_pixel");
}

void dft_axis(Rewriter r) {
  r.node().set_input(2, r.constant(Tensor::scalar(r.node().integer("axis", 1))));
  r.node().attributes.erase("axis");
}

void grid_sample_modes(Rewriter r) {
  const std::string mode = r.node().text("mode", "bilinear");
  r.node().attributes["mode"] = mode.starts_with("bi") ? mode.substr(2) : mode;
}

// In opset 18, the scale and the bias had an element for each group, not for each channel.
void group_norm_parameters(Rewriter r) {
  Node& node = r.node();
  const auto& dims = node.input(0)->type.shape;
  Value* channels = dims && dims->size() > 1 && (*dims)[1].size >= 0
                        ? r.integers({(*dims)[1].size})
                        : r.emit("Gather", {r.emit("Shape", {node.input(0)}), r.integers({1})});
  Value* group_size = r.emit("Div", {channels, r.integers({node.integer("num_groups", 1)})});
  for (const size_t input : {1, 2}) {
    Value* repeated = r.emit("Expand", {r.unsqueeze(node.input(input), {1}), group_size});
    node.set_input(input, r.emit("Reshape", {repeated, channels}));
  }
}

constexpr Upgrade kUpgrades[] = {
    {7, "Add Sub Mul Div Pow And Or Xor Equal Greater Less", numpy_broadcasting},
    {7, "PRelu", prelu_slopes},
    {7, "BatchNormalization Dropout Gemm GRU LSTM RNN", drop_test_flags},
    {7, "Upsample", upsample_scales_list},
    {9, "BatchNormalization", batch_norm_spatial},
    {9, "Scan", unbatch_scan},
    {9, "Upsample", upsample_scales_input},
    {10, "Dropout", dropout_mask},
    {10, "Slice", slice_inputs},
    {10, "TopK", top_k_input},
    {11, "Clip", clip_inputs},
    {11, "Pad", pad_inputs},
    {11, "Resize", resize_modes},
    {11, "Scatter", [](Rewriter r) { r.node().op_type = "ScatterElements"; }},
    {11, "Upsample", upsample_to_later_resize},
    {12, "Dropout", dropout_ratio},
    {13, "Hardmax LogSoftmax Softmax", single_axis},
    {13, "ReduceSum Squeeze Unsqueeze", axes_to_input},
    {13, "Resize", resize_optional_inputs},
    {13, "Split", [](Rewriter r) { to_input(r, "split", 1); }},
    {14, "BatchNormalization", batch_norm_training},
    {16, "RoiAlign", roi_align_offset},
    {18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin", axes_to_input},
    {18, "ReduceProd ReduceSumSquare", axes_to_input},
    {18, "Split", split_count},
    {20, "DFT", dft_axis},
    {20, "GridSample", grid_sample_modes},
    {21, "GroupNormalization", group_norm_parameters},
};
// Only for a model that stops at opset 10.
constexpr Upgrade kUpsampleIn10[] = {{10, "Upsample", upsample_to_resize}};

}  // namespace

bool has_upgrade(std::string_view op_type, int64_t version) {
  return std::ranges::any_of(kUpgrades, [&](const Upgrade& row) {
    return row.version == version && std::ranges::any_of(std::views::split(row.op_types, ' '),
                                                         [&](auto name) { return std::ranges::equal(name, op_type); });
  });
}

size_t upgrade_nodes(Model& model, int64_t opset) {
  std::map<int64_t, std::map<std::string_view, const Upgrade*>> by_version;
  for (const std::span<const Upgrade> rows :
       {std::span<const Upgrade>(kUpgrades), retired_operator_upgrades(), {kUpsampleIn10, size_t{opset == 10}}}) {
    for (const Upgrade& row : rows) {
      if (row.version <= model.opset() || row.version > opset) continue;
      for (const auto name : std::views::split(row.op_types, ' '))
        by_version[row.version][std::string_view(name.begin(), name.end())] = &row;
    }
  }
  size_t count = 0;
  for (const auto& [version, upgrades] : by_version) {
    const std::vector<Node*> nodes = model.graph->all_nodes();
    // Inner nodes first, as an upgrade may copy its node's subgraph.
    for (Node* node : std::views::reverse(nodes)) {
      const auto found = node->domain.empty() ? upgrades.find(node->op_type) : upgrades.end();
      if (found == upgrades.end() || node->inputs().empty() || node->outputs().empty()) continue;
      found->second->apply(NodeRewriter(*node, version));
      ++count;
    }
  }
  model.opsets[""] = opset;
  return count;
}

}  // namespace mpconvert
