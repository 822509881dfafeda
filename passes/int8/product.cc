#include "passes/int8/product.h"

#include <algorithm>

#include "core/cast.h"

namespace mpconvert {
namespace {

int64_t rank_of(const Weight& weight) { return static_cast<int64_t>(weight.shape().size()); }

std::optional<WeightOperand> find_operand(const Node& node, size_t input) {
  WeightOperand operand{.constant = float_constant(node.input(input)), .input = input};
  const Node* producer = node.input(input)->producer();
  if (!operand.constant && producer && producer->is("Transpose") && node.is_any({"MatMul", "Gemm"}) &&
      producer->integers("perm", {1, 0}) == Shape{1, 0}) {
    operand.constant = float_constant(producer->input(0));
    operand.transposed = true;
    if (operand.constant && rank_of(*operand.constant->constant) != 2) return std::nullopt;
  }
  if (!operand.constant) return std::nullopt;
  return operand;
}

// False if the weight's shape does not fit the operator.
bool describe_weight(const Node& node, WeightOperand& weight) {
  const Shape& shape = weight.constant->constant->shape();
  const int64_t rank = rank_of(*weight.constant->constant), size = weight.constant->constant->size();
  if (size == 0 || rank == 0) return false;
  if (weight.input == 0 || rank == 1) {
    weight.layout = {.inner = size, .depth = size};
  } else if (node.is_any({"Conv", "ConvTranspose"})) {
    const int64_t groups = node.integer("group", 1);
    if (rank < 3 || groups < 1 || shape[0] % groups != 0) return false;
    weight.axis = node.is("Conv") ? 0 : 1;
    weight.layout = layout_along(shape, *weight.axis, *weight.axis);
    weight.layout.taps = size / (shape[0] * shape[1]);
    if (node.is("Conv")) {
      weight.layout.groups = groups;
    } else {
      weight.layout.depth /= groups;
    }
  } else {
    weight.axis = node.is("Gemm") && node.integer("transB", 0) ? 0 : rank - 1;
    const int64_t stored_axis = weight.transposed ? 1 - *weight.axis : *weight.axis;
    weight.layout = layout_along(shape, stored_axis, stored_axis);
    if (rank > 2) weight.layout.depth = shape[rank - 2];
  }
  return true;
}

bool is_channel_vector(Value* value, int64_t channels) {
  const Value* constant = float_constant(value);
  if (!constant) return false;
  const Weight& weight = *constant->constant;
  return weight.size() == 1 || (weight.size() == channels && weight.shape().back() == channels);
}

std::optional<Use> find_bias(const Product& product) {
  if (!product.is_layer()) return std::nullopt;
  Node* node = product.node;
  const int64_t channels = product.weight->layout.channels;
  if (!node->is("MatMul"))
    return is_channel_vector(node->input(2), channels) ? std::optional(Use{node, 2}) : std::nullopt;
  Node* add = node->output()->sole_reader();
  if (!add || !add->is("Add")) return std::nullopt;
  const size_t other = add->input(0) == node->output() ? 1 : 0;
  if (!is_channel_vector(add->input(other), channels)) return std::nullopt;
  // With more axes than one, the constant might broadcast the result to a higher rank.
  if (rank_of(*float_constant(add->input(other))->constant) > 1) return std::nullopt;
  return Use{add, other};
}

}  // namespace

WeightLayout layout_along(const Shape& shape, int64_t first, int64_t last) {
  WeightLayout layout;
  for (int64_t axis = 0; axis < static_cast<int64_t>(shape.size()); ++axis) {
    (axis < first ? layout.outer : axis <= last ? layout.channels : layout.inner) *= shape[axis];
  }
  layout.depth = layout.columns();
  return layout;
}

bool Product::is_depthwise() const {
  if (!weight || !node->is("Conv")) return false;
  const WeightLayout& layout = weight->layout;
  return layout.groups > 1 && layout.groups == layout.channels && layout.depth == layout.taps;
}

bool Product::is_layer() const { return weight && weight->axis && weight->layout.depth == weight->layout.columns(); }

Value* float_constant(Value* value) {
  if (value && value->producer() && value->producer()->is("Cast")) value = value->producer()->input(0);
  return value && value->constant && !value->is_input() && is_compute_float(value->dtype()) ? value : nullptr;
}

std::optional<Product> find_product(Node& node) {
  if (!node.is_any({"Conv", "ConvTranspose", "MatMul", "Gemm"})) return std::nullopt;
  if (!node.input(0) || !node.input(1) || !node.output()) return std::nullopt;
  if (!is_compute_float(node.input(0)->dtype()) || node.input(1)->dtype() != node.input(0)->dtype())
    return std::nullopt;
  Product product{.node = &node};
  for (const size_t input : {0, 1}) {
    std::optional<WeightOperand> operand = find_operand(node, input);
    if (!operand) {
      product.activations.push_back(input);
    } else if (product.weight || !describe_weight(node, *operand)) {
      return std::nullopt;
    } else {
      product.weight = operand;
    }
  }
  product.bias = find_bias(product);
  return product;
}

std::optional<WeightOperand> find_embedding(const Node& node) {
  // Narrower rows gain little beside their scales, and tend to be coordinates or offsets.
  constexpr int64_t kLeastWidth = 16;
  if (!node.is("Gather") || node.integer("axis", 0) != 0) return std::nullopt;
  Value* table = float_constant(node.input(0));
  if (!table) return std::nullopt;
  const Shape& shape = table->constant->shape();
  if (shape.size() != 2 || shape[0] == 0 || shape[1] < kLeastWidth) return std::nullopt;
  return WeightOperand{.constant = table, .layout = layout_along(shape, 0, 0), .axis = 0};
}

std::vector<std::pair<Node*, WeightOperand>> find_recurrent_weights(Node& node) {
  std::vector<std::pair<Node*, WeightOperand>> weights;
  if (!node.is_any({"LSTM", "GRU", "RNN"})) return weights;
  std::vector<Use> pending{{&node, 1}, {&node, 2}};
  for (size_t at = 0; at < pending.size(); ++at) {
    const auto [reader, input] = pending[at];
    Value* value = reader->input(input);
    Node* producer = value ? value->producer() : nullptr;
    if (Value* constant = float_constant(value)) {
      const Shape& shape = constant->constant->shape();
      if (shape.size() < 2 || constant->constant->size() == 0) continue;
      weights.emplace_back(
          reader,
          WeightOperand{.constant = constant, .input = input, .layout = layout_along(shape, 0, std::ssize(shape) - 2)});
    } else if (producer && (moves_data(*producer) || producer->is("Concat")) &&
               std::none_of(pending.begin(), pending.end(), [&](const Use& use) { return use.node == producer; })) {
      for (size_t index = 0; index < (producer->is("Concat") ? producer->inputs().size() : 1); ++index) {
        pending.push_back({producer, index});
      }
    }
  }
  return weights;
}

std::vector<float> bias_values(const Product& product) {
  std::vector<float> values(product.weight->layout.channels);
  if (!product.bias) return values;
  const std::vector<float> stored =
      to_floats(float_constant(product.bias->node->input(product.bias->index))->constant->load());
  const float beta = product.node->real("beta", 1);
  for (size_t channel = 0; channel < values.size(); ++channel) values[channel] = beta * stored[channel % stored.size()];
  return values;
}

bool moves_data(const Node& node) {
  if (node.is("Resize")) {
    return node.text("mode", "nearest") == "nearest" &&
           node.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  if (node.is("MaxPool")) return !node.output(1);
  return node.is_any({"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Split", "Gather", "Identity",
                      "DepthToSpace", "Expand", "Tile"});
}

bool is_dequantized(const Value& value) {
  const Node* producer = value.producer();
  while (producer && moves_data(*producer)) producer = producer->input(0)->producer();
  return producer && producer->is("DequantizeLinear");
}

}  // namespace mpconvert
