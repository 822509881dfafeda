#pragma once

#include "core/function_ref.h"
#include "search/raiser.h"

namespace mpconvert {

// Takes back the changes that turn out not to be needed, those with the most cost for their noise first. `loads` are
// those of `choices`, and at most 1. `evaluate` gives the loads of other choices on all search samples, and keeps the
// best. `raiser` may be null; else it follows `choices`. No evaluation is made for less than `least_saving`.
void lower_needless(const Units& units, const Raiser* raiser, Prober& prober, const Effort& effort, Choices choices,
                    PerChannel loads, double least_saving, FunctionRef<PerChannel(const Choices&)> evaluate);

}  // namespace mpconvert
