// TensorRT, building a strongly typed network. The fp8 and NVFP4 forms are those of NVIDIA's Model Optimizer.
#include "core/text.h"
#include "graph/splice.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

using enum DType;

// Tensor cores work on tiles of this many channels, and fp8 convolutions have no kernel for more taps.
constexpr int64_t kTile = 16, kMostFp8Taps = 32;
constexpr int64_t kLargestBlock = 128;  // by its documents

class TensorRt : public TargetProfile {
 public:
  TensorRt() {
    name = "tensorrt";
    activations = {int8, fp8e4m3fn, fp4e2m1, fp16, bf16};
    weights = {int4, int8, fp8e4m3fn, fp4e2m1};
    pairs = PairPlacement::skip_inputs;
    run_time_ranges = computes_on_codes = false;
  }

  std::string half_obstacle(const Node& node, DType dtype) const override {
    if (dtype != bf16 || !(has_trait(node, kRecurrent) || node.is("ConvTranspose"))) return {};
    return cat("TensorRT has no bf16 ", node.op_type);
  }

  std::string layer_obstacle(const LinearLayer& linear, DType format) const override {
    const NumberFormat& row = format_of(format);
    if (row.block_scale == undefined) return {};
    const auto& shape = linear.node->input(0)->type.shape;
    const bool fits = linear.weight && linear.weight->role == WeightRole::factor &&
                      linear.weight->matrix.depth % row.block == 0 && linear.node->integer("transA", 0) == 0 && shape &&
                      (shape->size() == 2 || shape->size() == 3);
    return fits ? "" : cat("TensorRT takes ", row.name, " only for rows in whole blocks times a constant matrix");
  }

  std::string_view no_gain(const LinearLayer& linear, DType format) const override {
    if (linear.is_matrix_vector()) return "TensorRT gains nothing on a quantized matrix-vector product";
    if (is_integer(format) || !linear.weight) return {};
    const WeightMatrix& matrix = linear.weight->matrix;
    if (!linear.is_convolution()) {
      return std::min(matrix.depth, matrix.channels) < kTile ? "TensorRT has no fp8 kernel for so small a matrix" : "";
    }
    const bool has_kernel = linear.node->is("Conv") && matrix.taps <= kMostFp8Taps &&
                            std::min(matrix.depth / matrix.taps, matrix.channels) > kTile;
    return has_kernel ? "" : "TensorRT's fp8 convolutions need over 16 channels in each group, and at most 32 taps";
  }

  // No zero points, and blocks only for the 4-bit weights of a matrix product, whose sums they must divide. A
  // DequantizeLinear before a recurrent cell can crash the builder.
  std::optional<QuantType> weight_type(const WeightOperand& weight, DType format, int64_t block) const override {
    if (weight.role == WeightRole::recurrent) return std::nullopt;
    if (info(format).bits == 8) return QuantType{format};
    const std::optional<int64_t> size = dividing_block(weight.matrix, std::min(block, kLargestBlock));
    if (!size || weight.role != WeightRole::factor) return std::nullopt;
    return QuantType{.storage = format, .block = *size};
  }

  // The builder confuses the shapes of a recurrent cell whose sequence comes from a Cast (TensorRT for RTX 1.7).
  void legalize(Model& model, const std::set<std::string>& /*quantized*/) const override {
    for (const Node* node : model.graph->all_nodes()) {
      const Node* source = has_trait(*node, kRecurrent) ? node->input(0)->producer() : nullptr;
      if (source && source->is("Cast") && is_compute_float(node->input(0)->dtype()))
        max_barrier_on_result(*node->input(0));
    }
  }
};

}  // namespace

std::unique_ptr<const TargetProfile> tensorrt_target() { return std::make_unique<TensorRt>(); }

}  // namespace mpconvert
