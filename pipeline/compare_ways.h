#pragma once

#include "report/comparison.h"

namespace mpconvert {

// Converts options.model in each way that its target offers, and keeps no model. Writes the table to options.report
// and options.html. An InputError if no way can be tried.
ComparisonTable compare_ways(const Options& options);

}  // namespace mpconvert
