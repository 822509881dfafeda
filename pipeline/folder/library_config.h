// What Optimum and transformers.js expect of a folder: the names of a type's models, and config.json's account of them.
#pragma once

#include "passes/pass_settings.h"
#include "pipeline/folder/folder_files.h"

namespace mpconvert {

// What they add to a model's name for these types, as in model_quantized.onnx.
std::vector<std::string> variant_tags(const PassSettings& settings);

// Those of `models` that transformers.js would load by the file `name` of `folder`. None unless it is a config.json.
std::vector<std::string> models_of_config(const std::string& folder, const std::string& name,
                                          const std::vector<std::string>& models);
// Makes that file state each model's data files and the type of its cache. It is not rewritten if it does already.
void state_file_facts(const std::string& folder, const std::string& name, const FolderFiles& files);
// All else that it says, in one spelling. Empty if it is no JSON object.
std::string config_without_file_facts(const std::string& path);

}  // namespace mpconvert
