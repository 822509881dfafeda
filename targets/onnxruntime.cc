// ONNX Runtime's CPU provider, and `generic`, which must load in its CUDA provider too.
#include "targets/onnxruntime_optimizer.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

using enum DType;

class OrtCpu : public TargetProfile {
 public:
  OrtCpu(std::string_view own_name, Pairing pairing) {
    name = own_name;
    activations = {uint8, int8, uint16, fp16};
    weights = {int4, int8};
    pairs = PairPlacement::chains;
    saturation = pairing;
    runs_on_ort_cpu = rounds_activations = true;
    folds_dequantizers = false;
  }

  ProductForm product_form(const Product& product, DType format) const override {
    const Node& node = *product.node;
    const WeightOperand& weight = *product.weight;
    const bool is_left = weight.use.index == 0, has_kernel = !node.is("ConvTranspose") && info(format).bits == 8;
    // Only a MatMul that can become a Gemm takes its bias in. Any other would dequantize it on each call.
    const ValueType& input = node.input(0)->type;
    const bool takes_bias = !node.is("MatMul") || !input.shape || input.shape->size() <= 2 || input.static_shape();
    return {
        // Depthwise kernels widen before they multiply, and so do those for two unsigned operands.
        .pairing = has_kernel && !product.is_depthwise() && !is_left ? saturation : Pairing::none,
        // The integer MatMul fails on a stack of matrices with a scale for each column.
        .per_channel = product.is_convolution() || weight.role == WeightRole::factor,
        .integer_bias = has_kernel && takes_bias,
        // There is no kernel for a signed left operand and an unsigned right one.
        .unsigned_weights = is_left,
    };
  }

  void legalize(Model& model, const std::set<std::string>& quantized) const override {
    avoid_optimizer_faults(model, quantized);
    quantize_in_fp32(model, fp16, false);  // 1.26 truncates there, where it should round
  }

  std::string fused_kernel(const Node& node) const override { return expected_kernel(node); }
};

// The CPU provider has no bf16 kernels, so bf16 answers to CUDA alone.
class Generic : public OrtCpu {
 public:
  Generic() : OrtCpu("generic", Pairing::flat) { activations.push_back(bf16); }

  std::string half_obstacle(const Node& node, DType dtype) const override {
    return target_profile(Target::cuda).half_obstacle(node, dtype);
  }

  void legalize(Model& model, const std::set<std::string>& quantized) const override {
    OrtCpu::legalize(model, quantized);
    quantize_in_fp32(model, bf16, true);
  }
};

}  // namespace

const TargetProfile& generic_target() {
  static const Generic profile;
  return profile;
}

const TargetProfile& ort_cpu_target() {
  static const OrtCpu profile("ort-cpu", Pairing::flat);
  return profile;
}

const TargetProfile& ort_cpu_vnni_target() {
  static const OrtCpu profile("ort-cpu-vnni", Pairing::none);
  return profile;
}

}  // namespace mpconvert
