// Where results go by default, and whether they may go there.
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

struct NamedPath {
  std::string role;  // for messages: "the model", "--report"
  std::string path;  // empty if not in use
};

// An InputError if an output is also an input or another output, is no plain file, or has no folder to go in.
// A SystemError if its folder can't be written to.
void check_paths(const std::vector<NamedPath>& inputs, const std::vector<NamedPath>& outputs);

}  // namespace mpconvert
