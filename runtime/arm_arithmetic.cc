#include "runtime/arm_arithmetic.h"

#include "core/hash.h"
#include "graph/schema.h"
#include "kernels/arm/approximations.h"
#include "kernels/arm/fp16_sums.h"
#include "kernels/formula.h"
#include "kernels/microsoft/quantized_weights.h"
#include "kernels/operand.h"
#include "kernels/quantized/quantize_linear.h"

namespace mpconvert {
namespace {

bool is_contrib(const Node& node, std::string_view op_type) {
  return node.domain == kMicrosoftDomain && node.op_type == op_type;
}

// UseKleidiAI() in MLAS. With zero points, it now takes other kernels, which round block by block as those for x86 do.
bool suits_kleidiai(int64_t bits, int64_t block, int64_t depth, const Value* zero_points, const RunSettings& settings) {
  constexpr int64_t kBlockMultiple = 32;
  return bits == 4 && (!zero_points || settings.kleidiai_takes_zero_points) && block > 0 &&
         block % kBlockMultiple == 0 && depth % block == 0;
}

ArmArithmetic arithmetic_of(const Node& node, const RunSettings& settings) {
  using enum ArmArithmetic;
  if (!node.input(0) || (has_trait(node, kElementwise) && node.constant_input(0))) return plain;
  const bool is_packed = is_contrib(node, "MatMulNBits");
  if (is_packed && rounds_input_to_int8(node)) {
    return suits_kleidiai(node.integer("bits", 4), node.integer("block_size", 0), node.integer("K", 0), node.input(3),
                          settings)
               ? kleidiai
               : plain;
  }
  // The optimizer makes a MatMulNBits of it.
  const bool may_fuse = has_trait(node, kMatMulOrGemm) && node.input(1) && settings.activation_block;
  if (const int64_t block = may_fuse ? settings.activation_block(node) : 0) {
    const Node& weights = *node.input(1)->producer();
    const std::optional<Shape> shape = node.input(1)->type.static_shape();
    // Unsigned codes are given a zero point of 0.
    if (shape && shape->size() == 2 && weights.input(0)->dtype() == DType::int4)
      return suits_kleidiai(4, block, shape->front(), weights.input(2), settings) ? kleidiai : plain;
    if (shape && shape->size() == 2) return plain;
  }
  if (node.input(0)->dtype() != DType::fp16) return plain;
  if (node.is("Erf") || (node.op_type == "Gelu" && node.text("approximate", "none") == "none")) return fp16_erf;
  // The other layers and sums have no fp16 kernel, or widen their operands.
  const bool has_kernel = is_packed || has_trait(node, kMatMulOrGemm | kAveragePool) ||
                          node.is_any({"Conv", "Attention"}) || is_contrib(node, "FusedConv") ||
                          is_contrib(node, "GroupQueryAttention");
  return has_kernel ? fp16_sums : plain;
}

// The optimizer makes one Gemm of a MatMul and the Add of its bias, if their rank is 2 or their shape is static.
const Value* fused_bias(const Node& node) {
  const Node* add = node.is("MatMul") ? node.output()->sole_reader() : nullptr;
  const std::optional<Shape> weights = add && add->is("Add") ? node.input(1)->type.static_shape() : std::nullopt;
  const ValueType& input = node.input(0)->type;
  if (!weights || weights->size() != 2 || !input.shape || (input.shape->size() != 2 && !input.static_shape()))
    return nullptr;
  const Value* bias = add->input(add->input(0) == node.output() ? 1 : 0);
  return bias->constant && bias->constant->shape() == Shape{weights->back()} ? bias : nullptr;
}

// The sums start from the bias, and lose the more by it the larger it is. It is taken off again for the Add.
void start_from_bias(Step& step, Slot* bias) {
  step.inputs.push_back(bias);
  step.kernel = [linear = std::move(step.kernel)](Call& call) {
    const Tensor a = dense(operand(call, 0)), start = dense(operand(call, 2));
    const Shape weights = shape_of(operand(call, 1));
    if (a.size() == 0 || a.rank() == 0 || weights != Shape{a.dim(-1), start.size()}) return linear(call);
    const Tensor rows = a.reshaped({a.size() / weights[0], weights[0]});
    Datum terms[] = {{dense_layer_in_fp16(rows, operand(call, 1), false, &start)}, {start}};
    Shape shape = a.shape();
    shape.back() = weights[1];
    call.set(0, evaluate({{element_function("Sub"), 0, 1}}, terms, false).reshaped(shape));
  };
}

// A MatMul or Gemm whose weights come from a DequantizeLinear of constants.
void round_as_kleidiai(Step& step, FunctionRef<Slot*(const Value*)> slot_of) {
  const Node& dequantizer = *step.node->input(1)->producer();
  const std::optional<Weight>&codes = slot_of(dequantizer.input(0))->constant,
        &scales = slot_of(dequantizer.input(1))->constant;
  if (!codes || !scales) return;
  const Granularity granularity{dequantizer.integer("axis", 1), dequantizer.integer("block_size", 0)};
  const auto make = [codes = *codes, scales = *scales, granularity] {
    return dequantize(codes.load(), truncated_to_bf16(dense({scales.load()})), nullptr, granularity);
  };
  const uint64_t id = mix(mix(mix(mix(codes->id(), scales->id()), granularity.axis), granularity.block_size), "bf16");
  step.kernel = [linear = std::move(step.kernel),
                 weights = Weight::deferred(DType::fp32, codes->shape(), make, id)](Call& call) {
    call.inputs[0] = {rounded_by_rows(dense(call.inputs[0]))};
    call.inputs[1] = {.weight = &weights};
    linear(call);
  };
}

}  // namespace

ArmArithmetic arm_arithmetic(const Node& node, const RunSettings& settings) {
  if (!settings.arm_kernels) return ArmArithmetic::plain;
  const ArmArithmetic arithmetic = arithmetic_of(node, settings);
  const bool is_inherited = settings.inherited && settings.inherited->contains({node.name, arithmetic});
  return is_inherited ? ArmArithmetic::plain : arithmetic;
}

void overlook_inherited_arithmetic(const Model& original, RunSettings& settings) {
  std::set<std::pair<std::string, ArmArithmetic>> inherited;
  for (const Node* node : original.graph->all_nodes()) {
    const ArmArithmetic arithmetic = arithmetic_of(*node, settings);
    if (arithmetic != ArmArithmetic::plain) inherited.emplace(node->name, arithmetic);
  }
  settings.inherited = std::make_shared<const decltype(inherited)>(std::move(inherited));
}

void compute_as_on_arm(Step& step, ArmArithmetic arithmetic, FunctionRef<Slot*(const Value*)> slot_of) {
  const Node& node = *step.node;
  if (arithmetic == ArmArithmetic::fp16_sums) {
    step.context.accumulator = DType::fp16;
    step.context.fuses_terms = true;
    const Value* bias = fused_bias(node);
    if (bias && step.inputs[1]->value == node.input(1)) start_from_bias(step, slot_of(bias));
  } else if (arithmetic == ArmArithmetic::fp16_erf) {
    step.traits = 0;  // so that it joins no formula, and gets a dense input
    step.kernel = [function = node.is("Erf") ? erf_in_fp16 : gelu_in_fp16](Call& call) {
      call.set(0, function(call.input(0)));
    };
  } else if (has_trait(node, kMatMulOrGemm)) {
    round_as_kleidiai(step, slot_of);
  } else {
    step.context.rounds_rows = true;
  }
}

}  // namespace mpconvert
