// Pictures and sound that are decoded here, and prepared by a Hugging Face processor.
#pragma once

#include "data/dataset.h"
#include "data/sample_files.h"

namespace mpconvert {

// By the processor that `images.preprocess` leads to; the other settings replace single steps of it.
// Null if it needs no Python, so that a recipe can follow it.
DatasetPtr processed_pictures(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                              const ImageSettings& images);

// `path` is a file or folder. `stated_rate` is 0, or must be the processor's.
DatasetPtr processed_sounds(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                            const std::string& path, int64_t stated_rate);

}  // namespace mpconvert
