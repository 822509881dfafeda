// Fits the work that can't be cut short into --total-time, by taking fewer samples.
#pragma once

#include "pipeline/samples.h"
#include "report/report.h"

namespace mpconvert {

// A recipe's plan has the counts already. Returns the seconds that the verdict and the writing need after the search.
double subsample_in_time(const Model& original, SampleSplit& samples, Report& report);

}  // namespace mpconvert
