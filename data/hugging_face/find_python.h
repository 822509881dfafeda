#pragma once

#include <string>

namespace mpconvert {

// MPCONVERT_PYTHON, else the Python that the program was installed into, else python3.
std::string find_python();

}  // namespace mpconvert
