#pragma once

#include <string>

namespace mpconvert {

// The instruction sets that Highway's and oneDNN's run-time dispatch choose on this machine.
std::string cpu_path();

}  // namespace mpconvert
