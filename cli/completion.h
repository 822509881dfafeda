#pragma once

#include <string>

namespace mpconvert {

// For bash, zsh or fish. Any other name is an InputError.
std::string completion_script(const std::string& shell);

}  // namespace mpconvert
