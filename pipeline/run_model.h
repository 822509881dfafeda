#pragma once

#include "data/dataset.h"
#include "options/options.h"
#include "runtime/runner.h"

namespace mpconvert {

// Runs options.model on each sample, and writes 000.npz, 001.npz… to the folder options.output: all of them, or none.
// Arrays are keyed by output name; the tensors of a sequence are NAME.0, NAME.1… Returns the number of files.
size_t run_model(const Options& options);

// The same files, into a folder that exists. An InputError that names the sample if the model fails.
void write_outputs(const Model& model, const Runner& runner, const Dataset& samples, const std::string& folder);

}  // namespace mpconvert
