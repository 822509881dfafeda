// Pictures and sound that are decoded here, and prepared by the processor that a preprocessor_config.json names.
#pragma once

#include "data/dataset.h"
#include "data/sample_files.h"

namespace mpconvert {

DatasetPtr processed_pictures(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                              const std::string& config);

// `stated_rate` is 0, or must be the processor's.
DatasetPtr processed_sounds(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                            const std::string& config, int64_t stated_rate);

}  // namespace mpconvert
