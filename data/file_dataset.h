// Samples from files: decides which files are stacks of samples, and reads one sample at a time.
#pragma once

#include "data/dataset.h"
#include "data/group_arrays.h"

namespace mpconvert {

DatasetPtr file_dataset(const std::vector<FileGroup>& groups, const Model& model, const std::vector<ModelInput>& inputs,
                        const MediaSettings& media);

}  // namespace mpconvert
