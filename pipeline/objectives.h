// Finds the best conversion by the user's objective: the largest share, the smallest file, or the fastest model within
// the budget; or the most accurate one within --max-size.
#pragma once

#include "pipeline/candidate_model.h"

namespace mpconvert {

// Replays the options' plan instead, if they have one. `source` must outlive the result.
std::unique_ptr<CandidateModel> find_best(const Source& source, const std::string& model_sha256,
                                          std::vector<std::string>& warnings);

// The same for --objective speed, which needs a runtime.
std::unique_ptr<CandidateModel> find_fastest(const Source& source, std::vector<std::string>& warnings);

// Holds the written size against --max-size.
void check_size(const CandidateModel& candidate, Report& report);

}  // namespace mpconvert
