#include "core/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/file_guard.h"

namespace mpconvert {

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  protect_input(path);
  return peek(path);
}

std::shared_ptr<const MappedFile> MappedFile::peek(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw InputError("can't read ", quote(path), ": ", std::strerror(errno));
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor);
    throw InputError(quote(path), S_ISDIR(status.st_mode) ? " is a folder, not a file" : " is not a regular file");
  }
  const auto size = static_cast<size_t>(status.st_size);
  void* memory = size ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int cause = errno;
  close(descriptor);
  if (memory == MAP_FAILED) throw SystemError("can't map ", quote(path), ": ", std::strerror(cause));
  return std::shared_ptr<const MappedFile>(new MappedFile(path, {static_cast<const char*>(memory), size}));
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(size_t offset, size_t length) const {
  const size_t before = offset % static_cast<size_t>(getpagesize());
  if (length) madvise(const_cast<char*>(bytes_.data()) + offset - before, length + before, MADV_DONTNEED);
}

}  // namespace mpconvert
