// What ONNX Runtime's CPU, CUDA and WebGPU providers have in common.
#pragma once

#include "graph/schema.h"
#include "targets/profile.h"

namespace mpconvert {

// Whether its low-bit MatMul takes blocks of this size.
bool is_fused_block(int64_t block);

// The CPU provider fuses MatMul(x, DequantizeLinear(integer weights)) into MatMulNBits, which rounds x to 8 bits in
// blocks of this size. 0 for any other MatMul or Gemm.
int64_t low_bit_activation_block(const Node& node);

class OrtProvider : public TargetProfile {
 public:
  OrtProvider();
  std::string block_caveat(int64_t block) const override;
  void legalize(Model& model, const std::set<std::string>& quantized) const override;
};

}  // namespace mpconvert
