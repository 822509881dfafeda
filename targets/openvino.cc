// OpenVINO 2026, which reads Q/DQ pairs as FakeQuantize and moves them into its kernels.
#include "targets/profile.h"

namespace mpconvert {
namespace {

class OpenVino : public TargetProfile {
 public:
  OpenVino() {
    name = "openvino";
    activations = {DType::uint8, DType::int8, DType::fp8e4m3fn, DType::fp16, DType::bf16};
    weights = {DType::int4, DType::int8, DType::fp8e4m3fn, DType::fp4e2m1};
    saturation = Pairing::channels;
  }

  ProductForm product_form(const Product& product, DType format) const override {
    if (!is_integer(format) || product.is_depthwise() || product.weight->use.index == 0) return {};
    // A group with one input channel has no neighbouring channels, and saturates all the same.
    const WeightMatrix& matrix = product.weight->matrix;
    return {.pairing = matrix.groups > 1 && matrix.depth == matrix.taps ? Pairing::any : saturation};
  }

  // Recurrent weights must be plain constants, and a block must divide its axis.
  std::optional<WeightForm> weight_form(const WeightOperand& weight, DType format, int64_t block) const override {
    std::optional<WeightForm> form = TargetProfile::weight_form(weight, format, block);
    if (!form || weight.role == WeightRole::recurrent) return std::nullopt;
    if (form->block == 0 || weight.matrix.columns() % form->block == 0) return form;
    form->block = dividing_block(weight.matrix, block).value_or(0);
    return form->block > 0 || info(format).bits == 8 ? form : std::nullopt;
  }
};

}  // namespace

const TargetProfile& openvino_target() {
  static const OpenVino profile;
  return profile;
}

}  // namespace mpconvert
