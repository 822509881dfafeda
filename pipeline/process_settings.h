#pragma once

#include "options/options.h"

namespace mpconvert {

// Sets what belongs to the whole process: threads, verbosity, the cache limit, tracing and profiling.
// With options.profile, the caller ends with write_profile().
void apply_process_settings(const Options& options);

// While this is held, all conversions share one connection to --runner, and the weights that it has been sent.
std::shared_ptr<void> keep_runner(const Options& options);

}  // namespace mpconvert
