// Holds the samples at each end of the domain to the budget by themselves, so that no miss there is averaged away.
#pragma once

#include "core/function_ref.h"
#include "validation/verdict.h"

namespace mpconvert {

using JudgePooled = FunctionRef<Validation(const std::vector<SampleErrors>&)>;

// The user's samples come first. Adds the ends that `samples` reach to `own`, which is the verdict on the user's
// samples among them. Returns the positions of the samples of the first end that misses, if `own` passed.
std::vector<size_t> judge_ends(const std::vector<OutputDescription>& outputs, const std::vector<SampleErrors>& samples,
                               const Budget& budget, JudgePooled judge, Validation& own);

}  // namespace mpconvert
