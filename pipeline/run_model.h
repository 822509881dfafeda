#pragma once

#include "options/options.h"

namespace mpconvert {

// Runs options.model on each sample, and writes 000.npz, 001.npz… to the folder options.output: all of them, or none.
// Returns the number of files.
size_t run_model(const Options& options);

}  // namespace mpconvert
