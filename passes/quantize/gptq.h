// Rounds a weight matrix to codes and scales: to nearest, or by GPTQ, in which the weights that are not yet rounded
// make up for each rounding error.
#pragma once

#include "calibration/hessian.h"
#include "targets/profile.h"

namespace mpconvert {

// 255 times this fits in int16.
inline constexpr float kLargestPairSum = 128;

inline constexpr float kLargestScaleMultiple = 127;

// A type, and what else a weight's reader asks of its codes.
struct CodeRules {
  QuantType type;
  bool transposed = false;          // the codes are stored as the transpose of the constant, a matrix
  Pairing pairing = Pairing::none;  // two codes that a kernel adds in 16 bits sum to kLargestPairSum at most
  float range_scale = 1;            // it is each scale times this that is exact in the type of scales
  std::vector<float> least_scales;  // for each channel, so that its int32 bias fits; may be empty

  float legal(float scale) const { return legal_scale(scale * range_scale, type.scale_dtype) / range_scale; }
  bool operator==(const CodeRules&) const = default;
};

// Where the search for scales starts and ends.
struct ScaleBounds {
  std::vector<float> widest,
      least;               // for each channel, or one for all; with blocks, unused but for packed codes' units
  float tensor_scale = 1;  // of block scales that are codes themselves
};

// The inputs of a DequantizeLinear. With blocks all are matrices; else the codes have the constant's rank.
struct RoundedWeight {
  Tensor codes, scales, zero_points;  // the scales are fp32; the zero points are not defined unless the type has them
};

Shape codes_shape(const Shape& source, const WeightMatrix& matrix, const CodeRules& rules);
Shape block_scales_shape(const WeightMatrix& matrix, const CodeRules& rules);

// For each column, the one whose product the kernel adds to its own in 16 bits, or -1.
std::vector<int64_t> find_partners(const WeightMatrix& matrix, Pairing pairing);

// `weights` are fp32 and finite. `hessians` has one for each group, or none to round to nearest. Without them, a
// block's scale minimizes its squared error times the `importance` of each column (empty: all alike).
RoundedWeight round_weights(const Tensor& weights, const WeightMatrix& matrix, const CodeRules& rules,
                            const ScaleBounds& bounds, std::span<const Hessian> hessians,
                            std::vector<float> importance = {});

}  // namespace mpconvert
