#include "core/temporary_folder.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "core/error.h"

namespace mpconvert {
namespace {

std::string parent_folder() {
  const char* chosen = std::getenv("TMPDIR");
  // A child that is given the path may change its folder.
  return std::filesystem::absolute(chosen && *chosen ? chosen : "/tmp").string() + '/';
}

}  // namespace

TemporaryFolder::TemporaryFolder() : folder_(parent_folder()) {
  const auto uninterrupted = defer_interrupts();
  if (mkdir(folder_.path().c_str(), S_IRWXU) == 0) return;
  throw SystemError("can't make ", quote(folder_.path()), " (set TMPDIR): ", std::strerror(errno));
}

}  // namespace mpconvert
