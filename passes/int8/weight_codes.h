// Turns a weight into int8 codes and scales.
#pragma once

#include <optional>
#include <vector>

#include "passes/int8/product.h"
#include "targets/profile.h"

namespace mpconvert {

struct Int8Tuning {
  Weight codes;               // int8, shaped like the constant
  std::vector<float> scales;  // one for each channel, or one for all
  // For each output channel, what the rounding takes from its mean. Empty if that was not measured.
  std::vector<float> bias_shift;
  std::optional<double> saturation_loss_db;
};

struct CodeRules {
  bool per_channel = true;
  Pairing pairing = Pairing::none;  // two codes that a kernel adds in 16 bits may sum to 128 at most
  DType scale_dtype = DType::fp32;  // scales are exact in this type
  std::vector<float> least_scales;  // for each channel; may be empty
};

// What a layer's inputs look like, for each of its groups' columns in turn.
struct InputMoments {
  int64_t rows = 0;   // how many input vectors were seen
  int64_t block = 0;  // a group's columns are cut into blocks of this many, the last one shorter
  std::vector<float> means;
  std::vector<std::vector<float>> products;  // E[x x^T] of each block, upper triangle; empty if not wanted
};

// Scales that clip nothing, and the nearest codes, which are computed when they are read. Absent if a weight is not
// finite.
std::optional<Int8Tuning> nearest_codes(const WeightOperand& weight, const CodeRules& rules);

// The scales and codes that give the least error in the layer's output: each column's rounding error is made up for
// by the columns after it. `input_noise` is the variance that quantizing adds to each input.
Int8Tuning fitted_codes(const WeightOperand& weight, const CodeRules& rules, const InputMoments& moments,
                        float input_noise);

// For each channel, the mean output of the weight less that of its codes.
std::vector<float> mean_output_error(const WeightOperand& weight, const Int8Tuning& tuning,
                                     const std::vector<float>& input_means);

// The least positive number of `dtype` that is not below `scale`.
float representable_scale(float scale, DType dtype);

}  // namespace mpconvert
