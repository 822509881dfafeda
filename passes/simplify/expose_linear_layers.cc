// Before:  y = Attention(x, W, b)        After:  y = MultiHeadAttention(x·Wq + bq, x·Wk + bk, x·Wv + bv)
//
// Linear layers and tables that lie inside other operators become MatMul, Gemm, Conv and Gather, which every format and
// runtime knows. ONNX Runtime fuses those that stay in float again while it loads the model.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/text.h"
#include "graph/schema.h"
#include "passes/pass_settings.h"
#include "passes/simplify/rewrites.h"

namespace mpconvert {
namespace {

using Rewriter = const NodeRewriter&;

constexpr int64_t kFirstOpsetWithSliceInputs = 10, kFirstOpsetWithClipInputs = 11;

int64_t rank_of(const Value* value) { return value && value->type.shape ? std::ssize(*value->type.shape) : -1; }

Value* in_microsoft_domain(Value* result) {
  result->producer()->domain = kMicrosoftDomain;
  return result;
}

// MultiHeadAttention lacks the 4-D mask, and the vector that has each sequence's start after the ends.
bool suits_multi_head(const Value* mask) {
  if (!mask || rank_of(mask) == 2 || rank_of(mask) == 3) return true;
  return mask->producer() &&
         (mask->producer()->op_type == "EmbedLayerNormalization" || mask->producer()->is("ReduceSum"));
}

bool attention(Rewriter r) {
  Node& node = r.node();
  const Weight* weights = node.constant_input(1);
  if (!weights || weights->shape().size() != 2 || !suits_multi_head(node.input(3)) || node.integer("do_rotary", 0) ||
      node.integer("past_present_share_buffer", 0)) {
    return false;
  }
  const Shape widths = node.integers("qkv_hidden_sizes", Shape(3, weights->shape()[1] / 3));
  const auto fits = [&](int64_t width) { return width > 0 && width < weights->shape()[1]; };
  if (widths.size() != 3 || !std::ranges::all_of(widths, fits)) return false;
  std::vector<Value*> inputs;
  for (int64_t start = 0; const int64_t width : widths) {
    Value* part = r.emit("MatMul", {node.input(0), r.slice(node.input(1), {start}, {start + width}, {1})});
    inputs.push_back(node.input(2) ? r.emit("Add", {part, r.slice(node.input(2), {start}, {start + width}, {0})})
                                   : part);
    start += width;
  }
  inputs.insert(inputs.end(), {nullptr, node.input(3), node.input(5)});
  for (int64_t half = 0; node.input(4) && half < 2; ++half) {
    inputs.push_back(r.emit("Gather", {node.input(4), r.constant(Tensor::scalar(half))}));
  }
  while (!inputs.back()) inputs.pop_back();
  Attributes attributes = node.attributes;
  for (const char* name : {"qkv_hidden_sizes", "do_rotary", "past_present_share_buffer", "rotary_embedding_dim"})
    attributes.erase(name);
  Value* y = in_microsoft_domain(r.emit_main("MultiHeadAttention", inputs, attributes));
  std::vector<Value*> halves;
  for (size_t output = 1; node.output(1) && output < 3; ++output) {
    Value* half = node.graph().add_value(node.graph().unique_value_name(node.output(1)->name));
    y->producer()->set_output(output, half);
    halves.push_back(r.unsqueeze(half, {0}));
  }
  r.replace_with({y, halves.empty() ? nullptr : r.emit("Concat", halves, {{"axis", int64_t{0}}})});
  return true;
}

bool embed_layer_normalization(Rewriter r) {
  Node& node = r.node();
  const Weight* position_table = node.constant_input(3);
  Value *ids = node.input(0), *mask = node.input(7), *positions = node.input(8);
  if (!position_table || position_table->shape().size() != 2 || r.opset() < kFirstOpsetWithSliceInputs ||
      !node.input(2) || !node.input(5) || (node.input(1) && !node.input(4)) || (is_needed(node.output(1)) && !mask)) {
    return false;
  }
  if (!positions) {
    std::vector<int32_t> all(position_table->shape()[0]);
    std::iota(all.begin(), all.end(), 0);
    Value* length = r.slice(r.emit("Shape", {ids}), {1}, {2}, {0});
    positions = r.emit("Slice", {r.constant(Tensor::vector(all)), r.integers({0}), length});
  }
  Value* sum = r.emit("Add", {r.emit("Gather", {node.input(2), ids}), r.emit("Gather", {node.input(3), positions})});
  if (node.input(1)) sum = r.emit("Add", {sum, r.emit("Gather", {node.input(4), node.input(1)})});
  Value* y = r.emit_main("LayerNormalization", {sum, node.input(5), node.input(6)},
                         {{"axis", int64_t{-1}}, {"epsilon", node.real("epsilon", 1e-12F)}});
  r.replace_with({y, is_needed(node.output(1)) ? r.sum_over(mask, {1}) : nullptr, sum});
  return true;
}

bool fused_matmul(Rewriter r) {
  Node& node = r.node();
  std::vector<Shape> orders;
  for (const std::string operand : {"A", "B"}) {
    const bool matrix = node.integer("trans" + operand, 0), batch = node.integer("transBatch" + operand, 0);
    const int64_t rank = rank_of(node.input(orders.size()));
    if ((matrix || batch) && rank < 2) return false;
    Shape& order = orders.emplace_back(std::max<int64_t>(rank, 0));
    std::iota(order.begin(), order.end(), 0);
    if (batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (matrix) std::iter_swap(order.end() - 2, order.end() - 1);
  }
  Value* y = r.emit_main("MatMul", {r.transpose(node.input(0), orders[0]), r.transpose(node.input(1), orders[1])});
  const float alpha = node.real("alpha", 1);
  r.replace_with({alpha == 1 ? y : r.emit("Mul", {y, r.scalar_like(*node.input(0), alpha)})});
  return true;
}

// The activation is named after its standard operator, whose attributes are in a list or behind a prefix.
bool fused_activation(Rewriter r) {
  Node& node = r.node();
  const std::string activation = node.text("activation", "Identity");
  const std::vector<float> parameters = node.reals("activation_params");
  const bool clips = activation == "Clip";
  if (!find_signature("", activation, r.opset()) || parameters.size() > 2) return false;
  Attributes own, of_activation;
  for (const auto& [name, value] : node.attributes) {
    if (!name.starts_with("activation")) own[name] = value;
    if (name.starts_with("activation_") && name != "activation_params")
      of_activation[name.substr(name.find('_') + 1)] = value;
  }
  const size_t count = std::min<size_t>(node.inputs().size(), 3);
  Value* y = r.emit_main(node.op_type.substr(std::strlen("Fused")),
                         {node.inputs().begin(), node.inputs().begin() + count}, own);
  std::vector<Value*> inputs = {node.input(3) ? r.emit("Add", {y, node.input(3)}) : y};
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (clips && r.opset() >= kFirstOpsetWithClipInputs) {
      inputs.push_back(r.scalar_like(*node.input(0), parameters[i]));
    } else {
      of_activation[clips ? (i ? "max" : "min") : (i ? "beta" : "alpha")] = parameters[i];
    }
  }
  r.replace_with({r.emit(activation, inputs, of_activation)});
  return true;
}

bool gemm_fast_gelu(Rewriter r) {
  const Node& node = r.node();
  Value* product = r.emit_main("MatMul", {node.input(0), node.input(1)});
  r.replace_with({in_microsoft_domain(r.emit("FastGelu", {product, node.input(2)}))});
  return true;
}

// It hides a linear layer's bias, and a gain that SmoothQuant could fold into. Its CPU kernel also takes three times as
// long as the parts (1.32), so the residual is a Sum, which is not fused again.
bool skip_layer_normalization(Rewriter r) {
  const Node& node = r.node();
  if (!node.input(2) || is_needed(node.output(1)) || is_needed(node.output(2))) return false;
  Value* biased = node.input(4) ? r.emit("Add", {node.input(0), node.input(4)}) : node.input(0);
  Value* sum = r.emit("Sum", {biased, node.input(1)});
  Value* y = r.emit_main("LayerNormalization", {sum, node.input(2), node.input(3)},
                         {{"axis", int64_t{-1}}, {"epsilon", node.real("epsilon", 1e-12F)}});
  r.replace_with({y, nullptr, nullptr, sum});
  return true;
}

struct Exposure {
  std::string_view domain, op_type;
  bool (*apply)(Rewriter);  // false, with nothing changed, if it can't
};

constexpr Exposure kExposures[] = {
    {"", "Einsum", lower_einsum},
    {kMicrosoftDomain, "Attention", attention},
    {kMicrosoftDomain, "EmbedLayerNormalization", embed_layer_normalization},
    {kMicrosoftDomain, "FusedConv", fused_activation},
    {kMicrosoftDomain, "FusedGemm", fused_activation},
    {kMicrosoftDomain, "FusedMatMul", fused_matmul},
    {kMicrosoftDomain, "GemmFastGelu", gemm_fast_gelu},
    {kMicrosoftDomain, "SkipLayerNormalization", skip_layer_normalization},
};

}  // namespace

NodeFilter hidden_linear_layers(const PassSettings& settings, int64_t opset) {
  return [settings, opset](const Node& node) {
    const auto matches = [](const std::vector<std::string>& patterns, const std::string& text) {
      return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches_glob(pattern, text); });
    };
    const Overrides& overrides = settings.overrides;
    if (overrides.force.empty() &&
        (matches(overrides.keep_fp32, node.name) || matches(overrides.keep_fp32_ops, node.op_type)))
      return false;
    if (node.op_type == "SkipLayerNormalization") return has_scales(settings.dtype);
    if (info(settings.dtype).bits < 16 || info(settings.weights_dtype.value_or(settings.dtype)).bits < 16) return true;
    const OperatorSignature* signature = find_signature(node.domain, node.op_type, node.domain.empty() ? opset : 1);
    return signature && !signature->input(signature->inputs.size() > 2 ? 2 : 0).allows(settings.dtype);
  };
}

size_t expose_linear_layers(Model& model, const NodeFilter& is_wanted) {
  size_t count = 0;
  for (Node* node : model.graph->all_nodes()) {
    for (const auto& [domain, op_type, apply] : kExposures) {
      if (node->op_type != op_type || node->domain != domain || !node->input(0) || !node->output()) continue;
      if (!node->input(1) && op_type != "EmbedLayerNormalization") continue;
      count += model.opset() > 0 && is_wanted(*node) && apply(NodeRewriter(*node, model.opset()));
    }
  }
  return count;
}

}  // namespace mpconvert
