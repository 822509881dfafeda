// The edit rate of generated text, with the candidate in its place among the models of its family.
#pragma once

#include "pipeline/folder/folder_context.h"

namespace mpconvert {

// The family's other models are the folder's converted ones where those are ready, else the originals.
std::shared_ptr<const TaskJudge> edit_rate_judge(const Options& options, const ModelFamily& family,
                                                 ReferenceTexts texts, std::shared_ptr<FolderContext> folder);

}  // namespace mpconvert
