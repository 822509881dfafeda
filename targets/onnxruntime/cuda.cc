// ONNX Runtime's CUDA provider, as of 1.32.
#include <ranges>

#include "core/text.h"
#include "targets/onnxruntime/optimizer.h"
#include "targets/onnxruntime/provider.h"

namespace mpconvert {
namespace {

using enum DType;

// The operators that load in bf16. For any other the session fails, as the CPU provider has no kernel either.
constexpr std::string_view kBf16Operators =
    "Abs Add ArgMax ArgMin Attention AveragePool Cast CastLike Concat Conv Cos Div Erf Exp Expand Flatten Gather "
    "GatherElements GatherND Gelu Gemm GroupQueryAttention HardSigmoid HardSwish Identity IsNaN LayerNormalization "
    "MatMul Max Min Mul Neg Pad Pow RMSNormalization ReduceMean ReduceSum Relu Reshape RotaryEmbedding ScatterElements "
    "ScatterND Shape Sigmoid Sign SimplifiedLayerNormalization Sin Size SkipSimplifiedLayerNormalization Slice Softmax "
    "Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Unsqueeze Where";

class Cuda : public OrtProvider {
 public:
  Cuda() {
    name = "cuda";
    activations = {int8, uint8, fp16, bf16};
  }

  std::string half_obstacle(const Node& node, DType dtype) const override {
    const auto names_it = [&](auto word) { return std::ranges::equal(word, node.op_type); };
    if (dtype != bf16 || std::ranges::any_of(std::views::split(kBf16Operators, ' '), names_it)) return {};
    return cat("ONNX Runtime has no bf16 kernel for ", node.op_type);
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
