// Tells the file guard what the options name, so that a run is refused before its work and not after it.
#pragma once

#include "options/options.h"

namespace mpconvert {

// The model, the samples, the configurations and whatever else the options name to be read.
void protect_named_inputs(const Options& options);
// The model, the statistics, the reports and the recipe, as claim_file() does.
void claim_named_outputs(const Options& options);

// An InputError if the path is an input, another output, a model or a model's data, is no plain file, or has a file
// in its folder's place. A SystemError if its folder can't be written to. An empty path is not in use.
void claim_file(const std::string& role, const std::string& path);

}  // namespace mpconvert
