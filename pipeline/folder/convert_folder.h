// A folder in, a folder out: each model under its own name, with one report and one verdict.
#pragma once

#include "report/report.h"

namespace mpconvert {

bool is_folder(const std::string& path);

// As convert() and validate_models(), where options.model is a folder.
Report convert_folder(const Options& options);
Report validate_folders(const Options& options, const std::string& converted_folder);

}  // namespace mpconvert
