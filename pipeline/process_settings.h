#pragma once

#include "options/options.h"

namespace mpconvert {

// Sets what belongs to the whole process: threads, verbosity, the cache limit, tracing and profiling.
// With options.profile, the caller ends with write_profile().
void apply_process_settings(const Options& options);

}  // namespace mpconvert
