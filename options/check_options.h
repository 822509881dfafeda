// Refuses options that contradict each other, before any work is done, and fills in what was left out.
#pragma once

#include "options/options.h"

namespace mpconvert {

// For a conversion or calibration: finds the model if none is given, and fills in the default output, report and
// statistics paths. With stats_only, `output` is left empty. An InputError for a contradiction. Idempotent.
Options resolve_options(Options options);

// The same for judging `converted_path` against options.model. No file is written unless it was asked for.
Options resolve_validation_options(Options options, const std::string& converted_path);

// Resets the settings that can have no effect, with a warning for each. resolve_options() does this too.
void drop_idle_settings(Options& options);

// A warning if the target lacks the float type that is asked for; else empty.
std::string missing_kernels(const PassSettings& passes);

}  // namespace mpconvert
