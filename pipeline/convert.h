#pragma once

#include "options/options.h"
#include "report/report.h"

namespace mpconvert {

struct SharedStatistics;

// Takes a model's file or an exported folder.
// Converts, validates, and writes the model, its statistics and its reports. A missed budget is a verdict, not an
// error. Throws InputError for bad options or files, and SystemError if it can't finish; neither changes any output.
Report convert(const Options& options);
// The same, for several conversions of one model and one set of samples. `shared` may be null.
Report convert_sharing(const Options& options, SharedStatistics* shared);

}  // namespace mpconvert
