// OpenVINO 2026, which reads Q/DQ pairs as FakeQuantize and moves them into its kernels.
#include "core/cast.h"
#include "graph/splice.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

using enum DType;

// With dynamic shapes, a negative factor for each channel is folded wrongly into the FakeQuantize after it (2026.5).
bool folds_wrongly(const Node& node) {
  if (!has_trait(node, kMultiplies) || node.output()->type.static_shape()) return false;
  const Weight* factors = node.constant_input(node.constant_input(1) ? 1 : 0);
  if (!factors || factors->size() < 2 || !is_compute_float(factors->dtype())) return false;
  constexpr int kMostFolded = 3;  // a bias and a move or two
  const auto quantizes = [](const Node& reader) { return reader.is("QuantizeLinear"); };
  return reaches(node.output(), kAdds | kMultiplies | kRearranges, kMostFolded, quantizes) &&
         std::ranges::min(to_floats(factors->load())) < 0;
}

class OpenVino : public TargetProfile {
 public:
  OpenVino() {
    name = "openvino";
    activations = {uint8, int8, fp8e4m3fn, fp16, bf16};
    weights = {int4, int8, fp8e4m3fn, fp4e2m1};
    saturation = Pairing::channels;
  }

  LayerForm layer_form(const LinearLayer& linear, DType format) const override {
    if (!is_integer(format) || linear.is_depthwise() || linear.weight->use.index == 0) return {};
    // A group with one input channel has no neighbouring channels, and saturates all the same.
    const WeightMatrix& matrix = linear.weight->matrix;
    return {.pairing = matrix.groups > 1 && matrix.depth == matrix.taps ? Pairing::any : saturation};
  }

  // Recurrent weights must be plain constants, and a block must divide its axis.
  std::optional<QuantType> weight_type(const WeightOperand& weight, DType format, int64_t block) const override {
    std::optional<QuantType> form = TargetProfile::weight_type(weight, format, block);
    if (!form || weight.role == WeightRole::recurrent) return std::nullopt;
    if (form->block == 0 || weight.matrix.columns() % form->block == 0) return form;
    form->block = dividing_block(weight.matrix, block).value_or(0);
    return form->block > 0 || info(format).bits == 8 ? form : std::nullopt;
  }

  void legalize(Model& model, const std::set<std::string>& /*quantized*/) const override {
    for (Node* node : model.graph->all_nodes()) {
      if (folds_wrongly(*node)) max_barrier_on_result(*node->output());
    }
  }
};

}  // namespace

std::unique_ptr<const TargetProfile> openvino_target() { return std::make_unique<OpenVino>(); }

}  // namespace mpconvert
