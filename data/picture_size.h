// The size to give pictures where the model's input leaves it open, and nobody stated one.
#pragma once

#include "data/picture_preparation.h"
#include "data/sample_files.h"

namespace mpconvert {

// The side of a square, or 0 to leave the pictures as they are: they stay if the graph runs on them. With
// `prefers_usual`, only those stay that seem to have been sized for the model. `example` is a sample of any size.
int64_t choose_picture_side(const Model& model, const std::vector<ModelInput>& inputs, const RawPictures& pictures,
                            const std::vector<FileGroup>& groups, const Feed& example, bool prefers_usual);

}  // namespace mpconvert
