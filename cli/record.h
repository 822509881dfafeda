// `mpconvert record`, which hands over to the Python package's recorder.
#pragma once

#include "options/options.h"

namespace mpconvert {

// Replaces this process, so that the program gets its streams, terminal and signals. Returns only by throwing.
[[noreturn]] void record_program(const Options& options, const std::vector<std::string>& command);

}  // namespace mpconvert
