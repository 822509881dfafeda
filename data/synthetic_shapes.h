// Sizes for the dimensions that a model leaves open.
#pragma once

#include "data/data_settings.h"
#include "data/model_inputs.h"

namespace mpconvert {

struct SyntheticShapes {
  std::vector<Shape> shapes;  // one for each input
  int64_t past = 0;           // the length of the key-value cache; 0 without one
  int64_t length = 1;         // of the first sequence, for inputs that state it

  bool operator==(const SyntheticShapes&) const = default;
};

// Distinct guesses, the likeliest first. An InputError if the settings don't fit the inputs.
std::vector<SyntheticShapes> guess_shapes(const std::vector<ModelInput>& inputs, const SyntheticSettings& settings);

}  // namespace mpconvert
