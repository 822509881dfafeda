#pragma once

#include <string_view>

namespace mpconvert {

// This release of mpconvert, such as 0.1.0.
std::string_view version();

}  // namespace mpconvert
