#pragma once

#include "data/model_inputs.h"

namespace mpconvert {

// Notes on each input what --input and --carry say of it. An InputError if they name what the model lacks.
void apply_input_settings(const InputSettings& settings, const Model& model, std::vector<ModelInput>& inputs);

// The two sides of a setting of this `form`, OUTPUT=…. An InputError if the model has no such output.
std::pair<std::string, std::string> split_output_setting(const std::string& text, std::string_view form,
                                                         const Model& model);

}  // namespace mpconvert
