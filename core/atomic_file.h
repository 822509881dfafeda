#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/interrupts.h"

namespace mpconvert {

// Writes a file that appears whole, on commit(), or not at all. Failures are SystemErrors that name the path.
// It keeps the permissions of the file that it replaces, and creates a missing folder only then.
// An InputError if the file guard refuses the path.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  uint64_t size() const { return size_; }
  const std::string& path() const { return path_; }
  // For a file that is named after its contents. The folder must be the same.
  void set_path(std::string path) { path_ = std::move(path); }
  // Ends the writing, and waits for the disk, so that a fault shows before any of several files is committed.
  void flush();
  void commit();

 private:
  void write_through(std::string_view bytes);
  void close_descriptor();
  [[noreturn]] void fail() const;

  std::string path_, pending_;
  TemporaryPath temporary_;
  int descriptor_ = -1;
  bool is_unnamed_ = false;
  uint64_t size_ = 0;
};

// Gives `to` the mode of the file `from`, if there is one, and its owner and group as far as the system allows.
void copy_permissions(const std::string& from, const std::string& to);

// The nearest of `path` and the folders above it that exists, ending in /. Empty for the current folder.
std::string nearest_existing(const std::string& path);

// Makes the renames in a folder last, where the system allows it.
void sync_folder(const std::string& path);

// While this lives, the files that its thread writes are temporary, and need not reach the disk.
struct ScratchWrites {
  ScratchWrites();
  ScratchWrites(const ScratchWrites&) = delete;
  ScratchWrites& operator=(const ScratchWrites&) = delete;
  ~ScratchWrites();
};

void write_file(const std::string& path, std::string_view bytes);

}  // namespace mpconvert
