#include "targets/qnn/workarounds.h"

#include <bit>
#include <cmath>

#include "core/cast.h"
#include "core/hash.h"
#include "graph/edit.h"
#include "graph/linear_layer.h"
#include "graph/splice.h"
#include "targets/onnxruntime/optimizer.h"

namespace mpconvert {
namespace {

constexpr int kMultiplierBits = 11;

// The QuantizeLinear after a node that computes on codes; else null.
const Node* quantizer_of_result(const Node& node) {
  const Node* reader = node.output()->sole_reader();
  return dequantizer_of(node.input(0)) && reader && reader->is("QuantizeLinear") ? reader : nullptr;
}

// The multiplier has 11 bits, and is applied to the result's zero point too, which costs up to 16 steps of uint16.
// Moving each weight scale by at most 2⁻¹¹ of itself makes the multiplier exact.
void make_multipliers_exact(Node& linear, const Node& quantizer) {
  const std::optional<double> input = scalar_constant(dequantizer_of(linear.input(0))->input(1)),
                              result = scalar_constant(quantizer.input(1));
  const Node* weights = dequantizer_of(linear.input(1));
  if (!input || !result || !weights || !weights->constant_input(1) || weights->input(0)->dtype() != DType::int8) return;
  const Weight given = *weights->constant_input(1);
  const uint64_t id = mix(mix(given.id(), std::bit_cast<uint64_t>(*input)), std::bit_cast<uint64_t>(*result));
  const auto set_scales = [&](const Value& operand, float factor) {
    const auto make = [given, factor, ratio = *input / *result] {
      std::vector<float> scales = to_floats(given.load());
      for (float& scale : scales) {
        int exponent = 0;
        const double digits = std::rint(std::ldexp(std::frexp(scale * ratio, &exponent), kMultiplierBits));
        scale = static_cast<float>(std::ldexp(digits, exponent - kMultiplierBits) / ratio) * factor;
      }
      return Tensor::from(given.shape(), scales);
    };
    Node& dequantizer = *operand.producer();
    dequantizer.set_input(
        1, dequantizer.graph().add_constant(
               dequantizer.input(1)->name,
               Weight::deferred(DType::fp32, given.shape(), make, mix(id, std::bit_cast<uint32_t>(factor)))));
  };
  set_scales(*linear.input(1), 1);
  const Node* bias = dequantizer_of(linear.input(2));
  if (bias && bias->input(0)->dtype() == DType::int32) set_scales(*linear.input(2), static_cast<float>(*input));
}

// A Mul and the ReduceSum of it to one number give 0 in uint16, unless the sum keeps its axes.
void keep_axes_of_total(Node& sum, const Node& quantizer) {
  const std::optional<Shape> terms = sum.input(0)->type.static_shape(), shape = sum.output()->type.static_shape();
  if (!terms || !shape || element_count(*shape) != 1 || shape->size() == terms->size()) return;
  Graph& graph = sum.graph();
  Node* position = sum.next();
  Value &result = *sum.output(), *kept = detach_result(result, "_k");
  const Shape ones(terms->size(), 1);
  kept->type = ValueType::tensor(kept->dtype(), ones);
  sum.attributes["keepdims"] = int64_t{1};
  Value *scale = quantizer.input(1), *zero = quantizer.input(2);
  Value* codes = graph.emit(position, "QuantizeLinear", kept->name + "_q", {kept, scale, zero},
                            ValueType::tensor(DType::uint16, ones));
  Value* restored = graph.emit(position, "DequantizeLinear", kept->name + "_dq", {codes, scale, zero}, kept->type);
  produce(result, position, "Reshape", "_r",
          {restored, graph.add_constant(kept->name + "_shape", Tensor::vector(*shape))});
}

// The provider knows a quantized constant by the name of its codes, so equal codes with two scales would get one.
void separate_equal_codes(Model& model) {
  std::map<const Value*, const Node*> first_readers;
  for (Node* node : model.graph->all_nodes()) {
    if (!node->is("DequantizeLinear") || !node->constant_input(0)) continue;
    Value& codes = *node->input(0);
    if (first_readers.try_emplace(&codes, node).first->second->inputs() == node->inputs()) continue;
    node->set_input(0, codes.graph().add_constant(codes.name, *codes.constant));
  }
}

}  // namespace

void avoid_npu_faults(Model& model, const std::set<std::string>& quantized) {
  for (Node* node : model.graph->all_nodes()) {
    if (!node->input(0) || !node->output()) continue;
    const Node* quantizer = quantizer_of_result(*node);
    if (quantizer && quantized.contains(node->name)) make_multipliers_exact(*node, *quantizer);
    if (quantizer && node->is("ReduceSum") && quantizer->output()->dtype() == DType::uint16)
      keep_axes_of_total(*node, *quantizer);
    if (has_trait(*node, kConvolution | kMatMulOrGemm) && !is_quantized_layer(*node)) keep_float_weights(*node);
  }
  separate_equal_codes(model);
}

}  // namespace mpconvert
