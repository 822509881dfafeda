// A folder in, a folder out: each model under its own name, with one report and one verdict.
#pragma once

#include "report/report.h"

namespace mpconvert {

// As convert() and validate_models(), where options.model is a folder. The last argument does so for each model.
Report convert_folder(const Options& options, Report (*convert_model)(const Options&));
Report validate_folders(const Options& options, const std::string& converted_folder,
                        Report (*validate_model)(const Options&, const std::string&));

}  // namespace mpconvert
