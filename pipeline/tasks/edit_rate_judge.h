// The edit rate of generated text, with the candidate in its place among the models of its family.
#pragma once

#include "pipeline/tasks/generation.h"

namespace mpconvert {

// The family's other models are those that `converted_folder` holds by now, else the originals.
std::shared_ptr<const TaskJudge> edit_rate_judge(const Options& options, const ModelFamily& family,
                                                 ReferenceTexts texts, const std::string& converted_folder);

}  // namespace mpconvert
