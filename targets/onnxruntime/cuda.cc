// ONNX Runtime's CUDA provider.
#include "core/text.h"
#include "targets/onnxruntime/optimizer.h"
#include "targets/onnxruntime/provider.h"
#include "targets/onnxruntime/releases.h"

namespace mpconvert {
namespace {

using enum DType;

class Cuda : public OrtProvider {
 public:
  Cuda() {
    name = "cuda";
    activations = {int8, uint8, fp16, bf16};
  }

  std::string half_obstacle(const Node& node, DType dtype) const override {
    if (dtype != bf16 || first_bf16_release(node)) return {};
    return cat("ONNX Runtime has no bf16 kernel for ", node.op_type);
  }

  std::string fp32_obstacle(const Node& node) const override {
    return node.op_type == "GroupQueryAttention" ? "CUDA has no fp32 GroupQueryAttention" : "";
  }

  // Its blocked DequantizeLinear takes only 4-bit types.
  std::optional<QuantType> weight_type(const WeightOperand& weight, DType format, int64_t block) const override {
    return TargetProfile::weight_type(weight, format, info(format).bits < 8 ? block : 0);
  }

  void legalize(Model& model, const std::set<std::string>& quantized) const override {
    OrtProvider::legalize(model, quantized);
    quantize_in_fp32(model, bf16, true);
  }
};

}  // namespace

std::unique_ptr<const TargetProfile> cuda_target() { return std::make_unique<Cuda>(); }

}  // namespace mpconvert
