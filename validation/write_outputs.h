// A model's outputs as files, for `run` and for the user's metric command.
#pragma once

#include "data/dataset.h"
#include "runtime/runner.h"

namespace mpconvert {

// 000.npz, 001.npz…
std::string output_file_name(size_t index);

// One for each sample, into a folder that exists. Arrays are keyed by output name; the tensors of a sequence are
// NAME.0, NAME.1… An InputError that names the sample if the model fails.
void write_outputs(const Model& model, const Runner& runner, const Dataset& samples, const std::string& folder);

}  // namespace mpconvert
