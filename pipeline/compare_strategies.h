#pragma once

#include "report/comparison.h"

namespace mpconvert {

// Converts options.model with each strategy that its target offers, and keeps no model. Writes the table to
// options.report and options.html. An InputError if no strategy can be tried.
ComparisonTable compare_strategies(const Options& options);

}  // namespace mpconvert
