// What ONNX Runtime's CPU, CUDA and WebGPU providers have in common.
#pragma once

#include "graph/schema.h"
#include "targets/profile.h"

namespace mpconvert {

// Whether its low-bit MatMul takes blocks of this size.
bool is_fused_block(int64_t block);

class OrtProvider : public TargetProfile {
 public:
  OrtProvider();
  std::string block_caveat(int64_t block) const override;
  void legalize(Model& model, const std::set<std::string>& quantized) const override;
};

}  // namespace mpconvert
