#include "core/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "core/error.h"

namespace mpconvert {

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  static std::atomic<int> serial = 0;
  const std::string folder = path_.substr(0, path_.rfind('/') + 1);
  temporary_path_ = cat(folder, ".mpconvert-", getpid(), '-', serial++, ".tmp");
  descriptor_ = open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail();
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  constexpr size_t kBufferSize = 1 << 16;
  size_ += bytes.size();
  if (pending_.size() + bytes.size() > kBufferSize) write_through(std::exchange(pending_, {}));
  if (bytes.size() > kBufferSize) return write_through(bytes);
  pending_ += bytes;
}

void AtomicFile::flush() {
  if (descriptor_ < 0) return;
  write_through(std::exchange(pending_, {}));
  if (close(std::exchange(descriptor_, -1)) != 0) fail();
}

void AtomicFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  flush();
  if (std::rename(temporary_path_.c_str(), path_.c_str()) != 0) fail();
  temporary_path_.clear();
}

void AtomicFile::fail() const { throw SystemError("can't write ", quote(path_), ": ", std::strerror(errno)); }

void write_file(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace mpconvert
