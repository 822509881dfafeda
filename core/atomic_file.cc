#include "core/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <utility>

#include <sys/stat.h>
#include "core/error.h"
#include "core/file_guard.h"

namespace mpconvert {
namespace {

// An unnamed file vanishes even if the process is killed, but needs its descriptor until it is committed.
constexpr int kMaxUnnamedFiles = 64;
std::atomic<int> unnamed_files = 0;
thread_local int scratch_scopes = 0;

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::string path_of_descriptor(int descriptor) { return cat("/proc/self/fd/", descriptor); }

// -1 where the file system has no unnamed files, or they could not be given a name later.
int open_unnamed(const std::string& folder) {
  if (unnamed_files >= kMaxUnnamedFiles) return -1;
  const int descriptor = open((folder + '.').c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0 || access(path_of_descriptor(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
  return -1;
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), temporary_(nearest_existing(folder_of(path_))) {
  check_output(path_);
  descriptor_ = open_unnamed(folder_of(temporary_.path()));
  is_unnamed_ = descriptor_ >= 0;
  unnamed_files += is_unnamed_;
  const auto uninterrupted = defer_interrupts();
  if (!is_unnamed_) descriptor_ = open(temporary_.path().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail();
  copy_permissions(path_, is_unnamed_ ? path_of_descriptor(descriptor_) : temporary_.path());
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  unnamed_files -= is_unnamed_;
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
  // Else a power cut could leave the new name on a file with no contents. Some file systems can't sync.
  if (scratch_scopes == 0 && fdatasync(descriptor_) != 0 && errno != EINVAL && errno != ENOSYS) fail();
  if (!is_unnamed_) close_descriptor();
}

// Network file systems report a full disk only now.
void AtomicFile::close_descriptor() {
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
  std::error_code ignored;  // the rename names the cause
  std::filesystem::create_directories(folder_of(path_), ignored);
  check_output(path_);
  const auto uninterrupted = defer_interrupts();
  const char* temporary = temporary_.path().c_str();
  if (is_unnamed_) {
    if (linkat(AT_FDCWD, path_of_descriptor(descriptor_).c_str(), AT_FDCWD, temporary, AT_SYMLINK_FOLLOW) != 0) fail();
    close_descriptor();
  }
  if (std::rename(temporary, path_.c_str()) != 0) fail();
  if (scratch_scopes == 0) sync_folder(folder_of(path_) + '.');
}

void AtomicFile::fail() const { throw SystemError("can't write ", quote(path_), ": ", std::strerror(errno)); }

void copy_permissions(const std::string& from, const std::string& to) {
  struct stat status{};
  if (stat(from.c_str(), &status) != 0) return;
  // Anyone may pass a file to a group of their own, but only root to another owner.
  [[maybe_unused]] const bool is_passed =
      chown(to.c_str(), status.st_uid, status.st_gid) == 0 || chown(to.c_str(), getuid(), status.st_gid) == 0;
  chmod(to.c_str(), status.st_mode & ACCESSPERMS);
}

std::string nearest_existing(const std::string& path) {
  std::error_code ignored;
  std::filesystem::path place = path;
  while (place.has_relative_path() && !exists(symlink_status(place, ignored))) place = place.parent_path();
  return place.empty() ? place : place / "";
}

void sync_folder(const std::string& path) {
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

ScratchWrites::ScratchWrites() { ++scratch_scopes; }

ScratchWrites::~ScratchWrites() { --scratch_scopes; }

void write_file(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace mpconvert
