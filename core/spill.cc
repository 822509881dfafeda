#include "core/spill.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/error.h"

namespace mpconvert {

std::shared_ptr<const MappedFile> spill(const Tensor& tensor) {
  const char* variable = std::getenv("TMPDIR");
  const std::string folder = variable && *variable ? variable : "/tmp";
  std::string path = folder + "/mpconvert-XXXXXX";
  const auto fail = [&] {
    throw SystemError("can't keep working data in ", quote(folder), " (set TMPDIR): ", std::strerror(errno));
  };
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) fail();
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });
  const bool sized = ftruncate(descriptor, static_cast<off_t>(tensor.byte_size())) == 0;
  auto file = sized ? MappedFile::peek(path) : nullptr;
  unlink(path.c_str());
  if (!file) fail();
  for (size_t done = 0; done < tensor.byte_size();) {
    const ssize_t written = write(descriptor, tensor.bytes() + done, tensor.byte_size() - done);
    if (written < 0 && errno != EINTR) fail();
    done += written > 0 ? written : 0;
  }
  return file;
}

}  // namespace mpconvert
