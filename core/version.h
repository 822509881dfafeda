#pragma once

#include <string_view>

namespace mpconvert {

// This release of mpconvert, such as 0.1.0.
std::string_view version();
// The libraries that it was built with, and their versions.
std::string_view library_versions();

}  // namespace mpconvert
