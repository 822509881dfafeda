#include "data/output_meaning.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/function_ref.h"
#include "core/text.h"
#include "data/model_inputs.h"
#include "data/row_order.h"
#include "graph/declared_shapes.h"
#include "graph/edit.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

using Kind = OutputMeaning::Kind;

constexpr const char* kRoleNames[] = {"classes", "embedding", "score", "boxes", "waveform", "state", "values"};

// Whether `found` holds for a node that `value` comes from, looking past those for which `through` does.
bool comes_from(const Value& value, FunctionRef<bool(const Node&)> found, FunctionRef<bool(const Node&)> through) {
  std::set<const Node*> seen;
  std::vector<const Value*> open{&value};
  while (!open.empty()) {
    const Node* node = open.back() ? open.back()->producer() : nullptr;
    open.pop_back();
    if (!node || !seen.insert(node).second) continue;
    if (found(*node)) return true;
    if (!through(*node)) continue;
    open.insert(open.end(), node->inputs().begin(), node->inputs().end());
    for (const Graph* graph : node->subgraphs()) {
      open.insert(open.end(), graph->outputs().begin(), graph->outputs().end());
    }
  }
  return false;
}

// The node that computes the elements, behind those that only hand them on. Null for inputs and constants.
const Node* source_of(const Value& value) {
  const Node* node = value.producer();
  while (node && carried_inputs(*node).size() == 1 && !node->is_any({"Relu", "Clip"})) {
    node = node->input(carried_inputs(*node)[0])->producer();
  }
  return node;
}

bool selects(const Node& node) { return node.is_any({"TopK", "NonMaxSuppression", "NonZero", "Compress", "Unique"}); }

bool is_selection(const Value& value) {
  return comes_from(value, &selects, [](const Node& node) {
    return !carried_inputs(node).empty() || node.is("Cast") || (node.output() && is_integer(node.output()->dtype()));
  });
}

bool has_variable_length(const Value& value) {
  const auto varies = [](const Node& node) { return node.is("Loop") || (selects(node) && !node.is("TopK")); };
  return !declared_type(value).static_shape() && comes_from(value, varies, [](const Node&) { return true; });
}

size_t declared_rank(const Value& value) { return declared_type(value).shape.value_or(std::vector<Dim>()).size(); }

// Whether the shape is [batch, classes], perhaps followed by ones.
bool is_one_row_each(const Value& value) {
  const auto shape = declared_type(value).shape;
  return shape && shape->size() >= 2 &&
         std::all_of(shape->begin() + 2, shape->end(), [](const Dim& dim) { return dim.size == 1; });
}

bool is_linear_head(const Value& value) {
  const auto is_linear = [&](const Node& node) {
    return node.is_any({"MatMul", "Gemm", "Einsum", "LogSoftmax", "MatMulInteger"}) ||
           (node.is("Conv") && is_one_row_each(value));
  };
  return comes_from(value, is_linear, [](const Node& node) {
    if (node.is("Div")) return node.constant_input(1) != nullptr;  // a temperature, not a normalization
    return node.is_any({"Add", "Sub", "Mul", "Where", "GlobalAveragePool", "ReduceMean"}) ||
           (carried_inputs(node).size() == 1 && !node.is_any({"Relu", "Clip"}));
  });
}

bool is_norm(const Value& value) {
  return comes_from(
      value, [](const Node& node) { return node.is_any({"ReduceL2", "Sqrt"}); },
      [](const Node& node) { return node.is_any({"Add", "Max"}) || carried_inputs(node).size() == 1; });
}

bool is_normalized(const Value& value) {
  const auto normalizes = [](const Node& node) {
    return (has_trait(node, kNormalization) && !node.is_any({"Softmax", "LogSoftmax", "BatchNormalization"})) ||
           (node.is("Div") && !node.constant_input(1) && is_norm(*node.input(1)));
  };
  return comes_from(value, normalizes, [](const Node& node) {
    const bool affine = node.is_any({"Add", "Mul"}) && (node.constant_input(0) || node.constant_input(1));
    return affine || carried_inputs(node).size() == 1;
  });
}

bool is_synthesized_signal(const Value& value) {
  // Shorter than 16 ms at 16 kHz, it is hardly a frame of sound.
  constexpr int64_t kShortestFrame = 256;
  const auto shape = declared_type(value).shape;
  const auto convolves = [](const Node& node) { return node.is_any({"Conv", "ConvTranspose"}); };
  return shape && shape->size() >= 3 && (shape->back().size < 0 || shape->back().size >= kShortestFrame) &&
         std::all_of(shape->begin() + 1, shape->end() - 1, [](const Dim& dim) { return dim.size == 1; }) &&
         comes_from(value, convolves,
                    [](const Node& node) { return node.is("Tanh") || carried_inputs(node).size() == 1; });
}

Kind kind_of(const Value& value) {
  const Node* source = source_of(value);
  if (!is_float(value.dtype()) && value.dtype() != DType::undefined) {
    // Pixels and coordinates are rounded quantities, in which being off by one is a small error.
    const bool rounded = source && source->is_any({"Cast", "QuantizeLinear"}) && is_float(source->input(0)->dtype());
    return rounded && value.dtype() != DType::boolean ? Kind::quantity : Kind::identifiers;
  }
  if (source && source->is_any({"Softmax", "Sigmoid"})) return Kind::probabilities;
  const auto is_exp = [](const Node& node) { return node.is("Exp"); };
  if (source && source->is("Div") && comes_from(*source->input(0), is_exp, [](const Node&) { return false; })) {
    return Kind::probabilities;
  }
  return is_linear_head(value) ? Kind::logits : Kind::quantity;
}

int64_t class_axis_of(const Value& value) {
  const Node* node = value.producer();
  while (node && node->is_any({"Identity", "Cast"})) node = node->input(0)->producer();
  if (node && node->is_any({"Softmax", "LogSoftmax"}) && node->has("axis")) return node->integer("axis", -1);
  const bool image = declared_rank(value) >= 4;
  const bool channels_last = node && node->is_any({"Transpose", "MatMul"});
  return is_one_row_each(value) || (image && !channels_last) ? 1 : -1;
}

// The result of a linear layer, or a mere quantity, may be any of several things.
void refine_quantity(const Value& value, OutputMeaning& meaning) {
  const auto by = [&](bool holds, const char* why) {
    if (holds) meaning.why = why;
    return holds;
  };
  if (mentions(value.name, {"logit"})) {
    if (meaning.kind != Kind::logits) meaning.why = "its name";
    meaning.kind = Kind::logits;
    return;
  }
  meaning.is_waveform = by(is_synthesized_signal(value), "a convolution gives one long channel") ||
                        by(mentions(value.name, {"wav", "audio", "pcm"}), "its name");
  meaning.is_embedding =
      !meaning.is_waveform &&
      (by(is_normalized(value), "it is normalized") ||
       by(mentions(value.name, {"embed", "hidden_state", "pooler", "feature", "represent", "latent"}), "its name"));
  const bool has_maps = declared_rank(value) > 3 && !is_one_row_each(value);
  if (meaning.is_waveform || meaning.is_embedding || by(has_maps && meaning.class_axis == 1, "it holds maps or heads"))
    meaning.kind = Kind::quantity;
}

}  // namespace

std::string_view OutputMeaning::role() const {
  if (is_state) return "state";
  if (is_boxes || is_score) return is_boxes ? "boxes" : "score";
  if (selection) return "selection";
  if (kind == Kind::identifiers) return "identifiers";
  return holds_scores() ? "classes" : is_embedding ? "embedding" : is_waveform ? "waveform" : "values";
}

OutputMeaning infer_meaning(const Value& output) {
  OutputMeaning meaning{output.name, kind_of(output), class_axis_of(output)};
  const Node* source = source_of(output);
  meaning.why = meaning.kind == Kind::identifiers ? "its type"
                : meaning.kind == Kind::logits    ? "a linear layer makes it"
                : source                          ? cat(source->op_type, " makes it")
                                                  : "no node computes it";
  meaning.is_sigmoid = source && source->is("Sigmoid");
  meaning.variable_length = has_variable_length(output);
  if (meaning.kind == Kind::logits || meaning.kind == Kind::quantity) refine_quantity(output, meaning);
  meaning.selection = is_selection(output);
  if (meaning.selection) meaning.why = "it lists what a node has picked";
  if (meaning.selection && meaning.kind == Kind::logits) meaning.kind = Kind::quantity;
  if (const Node* node = output.producer(); node && node->is_any({"TopK", "NonZero"})) {
    meaning.item_axis = node->integer("axis", -1);
  }
  if (const std::optional<RowOrder> order = find_row_order(output)) {
    meaning.selector = order->selector;
    meaning.item_axis = order->axis;
    meaning.has_columns_first =
        order->axis == -1 && std::cmp_greater(declared_rank(output), std::max<int64_t>(order->list_axes, 1) + 1);
    if (!meaning.selection) meaning.why += ", in the order that a node has picked";
  }
  return meaning;
}

void state_role(OutputMeaning& meaning, std::string_view role) {
  if (constexpr std::string_view kBoxes = "boxes:"; role.starts_with(kBoxes)) {
    const auto* format = std::ranges::find(kBoxFormatNames, role.substr(kBoxes.size()));
    if (format == std::end(kBoxFormatNames))
      throw InputError("the formats of boxes are ", join({std::begin(kBoxFormatNames), std::end(kBoxFormatNames)}));
    meaning.box_format = static_cast<BoxFormat>(format - kBoxFormatNames);
    role = "boxes";
  }
  if (std::ranges::count(kRoleNames, role) == 0)
    throw InputError("the roles are ", join({std::begin(kRoleNames), std::end(kRoleNames)}));
  if (meaning.kind == Kind::identifiers && role != "state" && role != "classes") meaning.kind = Kind::quantity;
  if (role == "classes" && meaning.kind == Kind::quantity) meaning.kind = Kind::logits;
  if (role != "classes" && meaning.holds_scores()) meaning.kind = Kind::quantity;
  meaning.is_embedding = role == "embedding";
  meaning.is_waveform = role == "waveform";
  meaning.is_score = role == "score";
  meaning.is_boxes = role == "boxes";
  meaning.is_state = role == "state";
  meaning.is_stated = true;
  meaning.why = "--role";
}

std::vector<size_t> carried_inputs(const Node& node) {
  if (has_trait(node, kClamps) || (has_trait(node, kSelects) && !has_trait(node, kMaxPool | kResizes)) ||
      node.is_any({"GatherElements", "GatherND", "Compress"})) {
    return {0};
  }
  if (node.is("Cast") && node.output() && is_float(node.input(0)->dtype()) == is_float(node.output()->dtype())) {
    return {0};
  }
  if (node.is_any({"Mul", "Div"}) && scalar_constant(node.input(1))) return {0};
  if (node.is("Mul") && scalar_constant(node.input(0))) return {1};
  if (node.is_any({"ScatterND", "ScatterElements"}) && node.text("reduction", "none") == "none") return {0, 2};
  std::vector<size_t> all;
  for (size_t index = 0; node.is("Concat") && index < node.inputs().size(); ++index) all.push_back(index);
  return all;
}

}  // namespace mpconvert
