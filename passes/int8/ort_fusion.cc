#include "passes/int8/ort_fusion.h"

#include <algorithm>

#include "passes/int8/placement.h"
#include "passes/int8/qdq_writer.h"
#include "passes/int8/ranges.h"

namespace mpconvert {
namespace {

const Node* dequantizer_of(const Value* value) {
  return value && value->producer() && value->producer()->is("DequantizeLinear") ? value->producer() : nullptr;
}

// The runtime computes on uint8. It converts an int8 pair only if that has a single reader.
bool is_fusable_pair(const Node* dequantizer) {
  if (!dequantizer || dequantizer->output()->dtype() != DType::fp32) return false;
  return dequantizer->input(0)->dtype() == DType::uint8 ||
         (dequantizer->constant_input(1) && dequantizer->output()->sole_reader());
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

// The optimizer moves a QuantizeLinear back through these, or folds them into the product.
bool reaches_quantizer(const Value& value) {
  return std::any_of(value.uses().begin(), value.uses().end(), [](const Use& use) {
    const Node& reader = *use.node;
    if (reader.is("QuantizeLinear")) return true;
    const bool constant_operand =
        reader.is_any({"Add", "Mul", "BatchNormalization"}) && (reader.constant_input(0) || reader.constant_input(1));
    return (moves_data(reader) || reader.is_any({"Relu", "Clip"}) || constant_operand) &&
           reaches_quantizer(*reader.output());
  });
}

}  // namespace

void protect_integer_product(Node& product) {
  if (product.output()->dtype() != DType::fp32) return;
  if (product.is("MatMul")) {
    // MatMul and Add would become a Gemm, which has an integer kernel only with an int32 bias. Sum is left alone.
    Node* add = product.output()->sole_reader();
    if (!add || !add->is("Add")) return;
    const Value* other = add->input(add->input(0) == product.output() ? 1 : 0);
    const Node* dequantizer = dequantizer_of(other);
    const auto rank = [](const Value* value) { return value->type.shape ? value->type.shape->size() : 0; };
    const bool becomes_gemm = rank(product.input(1)) <= 2 && rank(other) <= 2;
    if (becomes_gemm && !(dequantizer && dequantizer->input(0)->dtype() == DType::int32)) add->op_type = "Sum";
  } else if (product.is("Gemm") && product.input(2) && product.real("beta", 1) == 1) {
    const Node* dequantizer = dequantizer_of(product.input(2));
    if (dequantizer && dequantizer->input(0)->dtype() == DType::int32) return;
    Value &result = *product.output(), *bias = product.input(2);
    product.set_inputs({product.input(0), product.input(1)});
    produce(result, product.next(), "Add", "_bias", {detach_result(result, "_p"), bias});
  }
}

void protect_float_product(Node& product) {
  Value* input = product.input(0);
  if (!is_dequantized(*input) || !reaches_quantizer(*product.output())) return;
  // A Sum of one term is a copy that the optimizer neither removes nor looks through.
  Value* copy = product.graph().emit(&product, "Sum", short_stem(product.name) + "_in", {input}, input->type);
  product.set_input(0, copy);
}

std::string expected_kernel(const Node& node) {
  if (node.is_any({"Conv", "MatMul", "Gemm"})) {
    if (!has_fusable_input(node, 0) || !(has_integer_weights(node) || has_fusable_input(node, 1))) return {};
    if (node.input(2) && !dequantizer_of(node.input(2))) return {};
    if (node.is("Conv")) return has_fusable_output(node) && has_integer_weights(node) ? "QLinearConv" : "";
    if (quantizer_after(node) && !has_fusable_output(node)) return {};
    return node.is("Gemm") ? "QGemm" : "MatMulInteger";
  }
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    if (!has_fusable_input(node, index)) return {};
  }
  return has_fusable_output(node) ? std::string(follower_kernel(node)) : "";
}

}  // namespace mpconvert
