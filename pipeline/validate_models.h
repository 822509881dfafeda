#pragma once

#include <string>

#include "options/options.h"
#include "report/report.h"

namespace mpconvert {

// Judges any tool's conversion of options.model, with true rounding. Writes nothing. A miss is a verdict, whose reason
// names the first layer that goes wrong. Throws InputError for bad options or files.
Report validate_models(const Options& options, const std::string& converted_path);

}  // namespace mpconvert
