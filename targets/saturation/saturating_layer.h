// Without VNNI, x86 kernels add two neighbouring uint8 x int8 products in 16 bits, and the sum saturates in silence.
#pragma once

#include "graph/graph.h"
#include "targets/profile.h"

namespace mpconvert {

// A layer that the target runs in such a kernel, and whose weights are large enough to saturate it.
class SaturatingLayer {
 public:
  // Absent for any other node.
  static std::optional<SaturatingLayer> find(const Node& node, const TargetProfile& target);

  const Node& node() const { return *node_; }
  // The integers, scales and zero points that result() reads. Some may be constants, and some null.
  std::vector<const Value*> operands() const { return {codes_, scale_, zero_point_, weight_scale_, output_scale_}; }
  // What the kernel would give in place of `exact`. `observed` holds the operands that are not constant.
  Tensor result(const Tensor& exact, const Feed& observed) const;

 private:
  // Two weights of one output channel, and the places in a row of inputs that they meet.
  struct Pair {
    int32_t first, second;
    int16_t first_weight, second_weight;
  };

  bool find_operands(const TargetProfile& target, const Weight*& weights);
  void find_pairs(const Tensor& weights, Pairing pairing);
  int32_t lost_sum(int64_t channel, const std::vector<uint8_t>& row) const;
  std::vector<float> convolution_losses(const Tensor& codes, uint8_t padding, const Shape& result) const;
  std::vector<float> matrix_losses(const Tensor& codes) const;

  const Node* node_ = nullptr;
  const Value *codes_ = nullptr, *scale_ = nullptr, *zero_point_ = nullptr;
  const Value *weight_scale_ = nullptr, *output_scale_ = nullptr;
  bool convolution_ = false, weights_transposed_ = false;
  Shape weight_shape_;
  std::vector<std::vector<Pair>> pairs_;  // for each output channel, those that can saturate
};

}  // namespace mpconvert
