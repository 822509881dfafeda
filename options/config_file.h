// Options as a JSON file: a recipe.
#pragma once

#include "options/options.h"

namespace mpconvert {

// Sets what the file sets, and leaves the rest. The path - is standard input. A report serves too, by its options and
// plan. An InputError that names the file and the key for an unknown key or a bad value.
void apply_config_file(Options& options, const std::string& path);

// Every option, such that applying the text gives the same options again.
std::string config_text(const Options& options);

}  // namespace mpconvert
