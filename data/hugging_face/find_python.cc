#include "data/hugging_face/find_python.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/text.h"

namespace mpconvert {

std::string find_python() {
  if (const char* stated = std::getenv("MPCONVERT_PYTHON"); stated && *stated) return stated;
  std::array<char, 4096> own{};
  const std::string_view program(own.data(), std::max<ssize_t>(readlink("/proc/self/exe", own.data(), own.size()), 0));
  const std::string beside = cat(program.substr(0, program.rfind('/') + 1), "mpconvert-python");
  return beside.starts_with('/') && access(beside.c_str(), X_OK) == 0 ? beside : "python3";
}

}  // namespace mpconvert
