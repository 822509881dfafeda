// The speed at the ends of the domain.
#pragma once

#include "options/options.h"
#include "validation/runtime_judge.h"

namespace mpconvert {

// The samples that a search for speed times: the first of the user's, and one at each end. A batch that nobody stated
// is left out, as its rows cost what they do apart.
std::vector<Feed> feeds_to_time(const Dataset& samples);

// Adds to `speed`, which is that of the model that the runtime judged last, on the first sample. An end of the default
// domain is left untimed if that would add much to the `seconds_spent` on the model, unless the objective is speed.
void time_ends(RuntimeJudge& runtime, const Dataset& samples, const Options& options, double seconds_spent,
               Validation& validation, Speed& speed);

// The geometric mean over the sizes of feeds_to_time().
double mean_speedup(const Speed& speed, const Dataset& samples);

}  // namespace mpconvert
