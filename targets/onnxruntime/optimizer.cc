#include "targets/onnxruntime/optimizer.h"

#include <algorithm>

#include "graph/linear_layer.h"
#include "graph/splice.h"

namespace mpconvert {
namespace {

// The runtime computes on uint8. It converts an int8 pair only if that has a single reader.
bool is_fusable_pair(const Node* dequantizer) {
  if (!dequantizer || dequantizer->output()->dtype() != DType::fp32) return false;
  const DType codes = dequantizer->input(0)->dtype();
  return codes == DType::uint8 ||
         (info(codes).bits == 8 && dequantizer->constant_input(1) && dequantizer->output()->sole_reader());
}

bool has_fusable_input(const Node& node, size_t index) {
  const Node* dequantizer = dequantizer_of(node.input(index));
  return is_fusable_pair(dequantizer) && &dequantizer->graph() == &node.graph();
}

bool has_integer_weights(const Node& node) {
  const Node* dequantizer = dequantizer_of(node.input(1));
  if (!dequantizer || !dequantizer->constant_input(1)) return false;
  const Node* source = dequantizer->input(0)->producer();
  return !source || source->is("Transpose");
}

// The QuantizeLinear that alone reads the node's result, perhaps after a Relu or Clip.
const Node* quantizer_after(const Node& node) {
  const Node* reader = node.output()->sole_reader();
  if (reader && clamp_bounds(*reader)) reader = reader->output()->sole_reader();
  return reader && reader->is("QuantizeLinear") && &reader->graph() == &node.graph() ? reader : nullptr;
}

bool has_fusable_output(const Node& node) {
  const Node* quantizer = quantizer_after(node);
  return quantizer && is_fusable_pair(quantizer->output()->sole_reader());
}

// The optimizer moves a QuantizeLinear back through these, or folds them into the layer.
bool reaches_quantizer(const Value& value) {
  return std::ranges::any_of(value.uses(), [](const Use& use) {
    const Node& reader = *use.node;
    if (reader.is("QuantizeLinear")) return true;
    const bool folds =
        has_trait(reader, kAdds | kMultiplies | kChannelGain) && (reader.constant_input(0) || reader.constant_input(1));
    return (folds || has_trait(reader, kSelects | kClamps)) && reaches_quantizer(*reader.output());
  });
}

size_t rank_of(const Value* value) { return value->type.shape ? value->type.shape->size() : 0; }

bool is_integer_bias(const Value* bias) {
  return dequantizer_of(bias) && dequantizer_of(bias)->input(0)->dtype() == DType::int32;
}

// With a float bias a Gemm has no integer kernel. With 16-bit scales the optimizer quantizes the bias itself, wrongly
// (1.26 to 1.32). So the bias is added by a node that is not joined to the layer.
void separate_float_bias(Node& linear) {
  Value &result = *linear.output(), *bias = linear.input(2);
  if (linear.is("MatMul")) {
    Node* add = result.sole_reader();
    if (!add || !add->is("Add")) return;
    bias = add->input(add->input(0) == &result ? 1 : 0);
    // A stack of matrices becomes one only if its shape is static. An Add that stays can join a GELU or a
    // normalization.
    const bool stays = result.dtype() == DType::fp32 && rank_of(&result) > 2 && !result.type.static_shape();
    const bool becomes_gemm = !stays && rank_of(linear.input(1)) <= 2 && rank_of(bias) <= 2;
    if (becomes_gemm && !is_integer_bias(bias)) add->op_type = "Sum";
    return;
  }
  if (!bias || is_integer_bias(bias) || linear.real("beta", 1) != 1) return;
  Node* position = linear.next();
  if (has_trait(linear, kConvolution)) {
    if (result.dtype() == DType::fp32 || !bias->constant || rank_of(linear.input(1)) < 3) return;
    Shape shape(rank_of(linear.input(1)) - 1, 1);
    shape[0] = bias->constant->size();
    bias = linear.graph().add_constant(bias->name, bias->constant->load().reshaped(shape));
  }
  linear.set_inputs({linear.input(0), linear.input(1)});
  produce(result, position, "Add", "_bias", {detach_result(result, "_p"), bias});
}

// A MatMul with a Relu after it is taken for part of an int8 pattern, and then not fused into MatMulNBits.
void disguise_relu(const Node& linear) {
  Node* reader = linear.output()->sole_reader();
  if (reader && reader->is("Add")) reader = reader->output()->sole_reader();
  if (!reader || !reader->is("Relu") || !is_compute_float(reader->input(0)->dtype())) return;
  reader->op_type = "Max";
  const Weight zero = Tensor::zeros(reader->input(0)->dtype(), {});
  reader->set_input(1, reader->graph().add_constant(reader->name + "_zero", zero));
}

void protect_float_layer(Node& linear) {
  keep_float_weights(linear);
  if (!has_trait(linear, kMatMulOrGemm) || !dequantizer_of(linear.input(1))) return;
  // In a subgraph, the fusion into an fp16 MatMulNBits gives garbage (1.26 to 1.32).
  if (linear.graph().parent() && linear.output()->dtype() == DType::fp16) return barrier_on_input({&linear, 1});
  disguise_relu(linear);
}

// Fusing a Transpose of the batch axes into an fp16 MatMul crashes the loader (1.26 to 1.32).
void protect_transposed_operands(Node& linear) {
  for (const size_t input : {0, 1}) {
    const Node* producer = producer_through(linear.input(input), kCasts);
    if (!producer || !producer->is("Transpose") || linear.input(input)->dtype() != DType::fp16) continue;
    const Shape order = producer->integers("perm");
    if (order.size() > 2 && order[0] == 1) barrier_on_input({&linear, input});
  }
}

// From opset 17, a written-out normalization is fused together with the Cast before it, into a LayerNormalization of
// mixed types that is then refused (1.26 to 1.32).
bool casts_into_normalization(const Node& node) {
  const auto is_read_by = [&](std::string_view op_type) {
    return std::ranges::any_of(node.output()->uses(), [&](const Use& use) { return use.node->is(op_type); });
  };
  return node.is("Cast") && is_half(node.input(0)->dtype()) && is_read_by("ReduceMean") && is_read_by("Sub");
}

// QLinearAveragePool miscounts a window that hangs over the padding (1.32).
bool pools_past_the_edge(const Node& node) {
  return node.is("AveragePool") && node.integer("ceil_mode", 0) != 0 && node.integer("count_include_pad", 0) != 0;
}

// With a QuantizeLinear behind it, it would be fused into QLinearConv, which fails on a scale for each sample.
bool has_scales_by_sample(const Node& linear) {
  const Node* dequantizer = dequantizer_of(linear.input(0));
  return has_trait(linear, kConvolution) && dequantizer && dequantizer->has("axis") && !dequantizer->constant_input(1);
}

}  // namespace

void keep_float_weights(Node& linear) {
  if (is_dequantized(linear.input(0)) && reaches_quantizer(*linear.output())) barrier_on_input({&linear, 0});
}

void avoid_optimizer_faults(Model& model, const std::set<std::string>& quantized) {
  constexpr int64_t kLayerNormalizationOpset = 17;
  for (Node* node : model.graph->all_nodes()) {
    if (!node->input(0) || !node->output()) continue;
    if (quantized.contains(node->name)) {
      separate_float_bias(*node);
      if (has_scales_by_sample(*node) && quantizer_after(*node)) barrier_on_result(*node->output());
    } else if (has_trait(*node, kConvolution | kMatMulOrGemm) && !is_quantized_layer(*node)) {
      protect_float_layer(*node);
    }
    if (node->is("MatMul")) protect_transposed_operands(*node);
    if (model.opset() >= kLayerNormalizationOpset && casts_into_normalization(*node))
      barrier_on_result(*node->output());
    if (pools_past_the_edge(*node) && is_dequantized(node->input(0))) barrier_on_input({node, 0});
  }
}

void quantize_in_fp32(Model& model, DType dtype, bool dequantizers) {
  for (Node* node : model.graph->all_nodes()) {
    const bool dequantizes = dequantizers && node->is("DequantizeLinear");
    if (!(dequantizes || node->is("QuantizeLinear")) || node->input(1)->dtype() != dtype) continue;
    Graph& graph = node->graph();
    for (size_t index = dequantizes ? 1 : 0; index < 2; ++index) {
      Value* input = node->input(index);
      const std::string stem = short_stem(input->name) + "_w";
      node->set_input(index, input->constant && input->constant->size() == 1
                                 ? graph.add_constant(stem, input->constant->converted(DType::fp32))
                                 : emit_cast(graph, node, input, DType::fp32, stem));
    }
    if (!dequantizes) continue;
    Value &result = *node->output(), *wide = detach_result(result, "_w");
    wide->type.dtype = DType::fp32;
    produce(result, node->next(), "Cast", "_n", {wide})->attributes["to"] = static_cast<int64_t>(dtype);
  }
}

std::string expected_kernel(const Node& node) {
  if (node.is("Conv") || has_trait(node, kMatMulOrGemm)) {
    if (!has_fusable_input(node, 0) || !(has_integer_weights(node) || has_fusable_input(node, 1))) return {};
    if (node.input(2) && !dequantizer_of(node.input(2))) return {};
    if (node.is("Conv")) return has_fusable_output(node) && has_integer_weights(node) ? "QLinearConv" : "";
    if (quantizer_after(node) && !has_fusable_output(node)) return {};
    return node.is("Gemm") ? "QGemm" : "MatMulInteger";
  }
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    if (!has_fusable_input(node, index)) return {};
  }
  return has_trait(node, kRequantizes) && has_fusable_output(node) ? "QLinear" + node.op_type : "";
}

}  // namespace mpconvert
