#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace mpconvert {

// A whole file, mapped read-only.
class MappedFile {
 public:
  // An InputError that names the path and the cause if it can't be read. The run can then no longer overwrite it.
  static std::shared_ptr<const MappedFile> open(const std::string& path);
  // The same for a file that is no input, such as an earlier output.
  static std::shared_ptr<const MappedFile> peek(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }
  // Takes a range out of resident memory. It stays readable.
  void release(size_t offset, size_t length) const;

 private:
  MappedFile(std::string path, std::string_view bytes) : path_(std::move(path)), bytes_(bytes) {}

  std::string path_;
  std::string_view bytes_;
};

}  // namespace mpconvert
