// ONNX Runtime's WebGPU provider, which browsers run. It has no QuantizeLinear and no bf16.
#include "targets/onnxruntime/provider.h"

namespace mpconvert {
namespace {

using enum DType;

class WebGpu : public OrtProvider {
 public:
  WebGpu() {
    name = "webgpu";
    activations = {fp16};
  }

  // Its shaders round each term of an fp16 product, and each running sum.
  void emulate(RunSettings& run, const std::optional<Release>& /*release*/) const override {
    run.native_accumulation = run.rounds_each_term = true;
  }
};

}  // namespace

std::unique_ptr<const TargetProfile> webgpu_target() { return std::make_unique<WebGpu>(); }

}  // namespace mpconvert
