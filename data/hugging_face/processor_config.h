// Where transformers keeps a processor's settings: nested in processor_config.json since version 5, and before that
// in preprocessor_config.json.
#pragma once

#include <cstdint>
#include <string>

#include "data/hugging_face/model_folder.h"
#include "data/json_text.h"

namespace mpconvert {

enum class Medium : uint8_t { picture, sound };

// The file that transformers would take from the folder. Empty if there is none.
std::string find_processor_config(const ModelFolder& folder, Medium medium);

struct ProcessorConfig {
  // From a file or a folder.
  ProcessorConfig(const std::string& path, Medium medium);

  // Empty if the settings name none.
  std::string class_name() const;

  std::string file;
  Json settings;
  std::string model_type;  // in the config.json beside the file. It stands for the class if none is named
};

}  // namespace mpconvert
