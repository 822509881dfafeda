// Where results go by default.
#pragma once

#include "options/options.h"

namespace mpconvert {

// The type that names the result: model.bf16.onnx. For a weight-only conversion, that of the weights.
DType result_type(const PassSettings& settings);

// Fills in the output, report and statistics paths that are empty.
Options with_default_paths(Options options);
// The reverse, so that a recipe follows the model or the -o that it is used with. Nor does it name its own path.
Options without_default_paths(Options options);

// The only unconverted .onnx file in the data folder, else in the current one. An InputError if there is none.
std::string find_model(const std::string& data_folder);

}  // namespace mpconvert
