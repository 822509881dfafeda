// The user's own score of a folder of outputs: --metric-command.
#pragma once

#include "data/dataset.h"
#include "options/options.h"
#include "validation/task_judge.h"

namespace mpconvert {

// The command sees the outputs for all of `samples`, numbered as `run` numbers them. `original` must outlive the judge.
std::shared_ptr<const TaskJudge> metric_command_judge(const Options& options, const Model& original,
                                                      DatasetPtr samples);

}  // namespace mpconvert
