// Random access to the bytes of a file or of an archive's entry, in constant memory.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace mpconvert {

// Safe to read from several threads. Faults are InputErrors that leave naming the file to the caller.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual uint64_t size() const = 0;
  void read(uint64_t offset, size_t length, void* out) const;
  std::string text(uint64_t offset, size_t length) const;

 private:
  void require(uint64_t offset, size_t length) const;
  virtual void read_checked(uint64_t offset, size_t length, void* out) const = 0;
};
using ByteSourcePtr = std::shared_ptr<const ByteSource>;

ByteSourcePtr open_bytes(const std::string& path);

class ZipArchive {
 public:
  explicit ZipArchive(const std::string& path);
  std::vector<std::string> names() const;
  // Stored or deflated. It keeps the archive open.
  ByteSourcePtr open(size_t index) const;

  struct Handle;

 private:
  std::shared_ptr<Handle> handle_;
};

}  // namespace mpconvert
