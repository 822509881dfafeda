// Samples run a language model on whole windows, with an empty cache. Deployed, it takes one token at a time behind its
// own cache, which other kernels and other shapes compute.
#pragma once

#include "data/dataset.h"
#include "data/decoder.h"
#include "validation/results.h"

namespace mpconvert {

// Decodes some tokens of the first sample, and fails the verdict if that is clearly worse than one run on them all.
// Returns a note with both figures; empty if the original itself can't decode so.
std::string check_decoding(const RunnableModel& original, const RunnableModel& converted, const Dataset& samples,
                           Validation& validation);

}  // namespace mpconvert
