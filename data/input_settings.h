#pragma once

#include "data/model_inputs.h"

namespace mpconvert {

// Notes on each input what --input and --carry say of it. An InputError if they name what the model lacks.
void apply_input_settings(const InputSettings& settings, const Model& model, std::vector<ModelInput>& inputs);

}  // namespace mpconvert
