// ONNX Runtime's WebGPU provider, which browsers run. It has no QuantizeLinear and no bf16.
#include "targets/onnxruntime_optimizer.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

using enum DType;

class WebGpu : public TargetProfile {
 public:
  WebGpu() {
    name = "webgpu";
    activations = {fp16};
    weights = {int4, int8};
    sums_in_half = true;
    folds_dequantizers = false;
  }

  void legalize(Model& model, const std::set<std::string>& quantized) const override {
    avoid_optimizer_faults(model, quantized);
  }
};

}  // namespace

const TargetProfile& webgpu_target() {
  static const WebGpu profile;
  return profile;
}

}  // namespace mpconvert
