#include "data/byte_source.h"

#include <cstring>

#include "core/error.h"
#include "core/mapped_file.h"

namespace mpconvert {
namespace {

class FileBytes : public ByteSource {
 public:
  explicit FileBytes(const std::string& path) : file_(MappedFile::open(path)) {}
  uint64_t size() const override { return file_->bytes().size(); }

 private:
  void read_checked(uint64_t offset, size_t length, void* out) const override {
    std::memcpy(out, file_->bytes().data() + offset, length);
    // The system maps neighbouring pages too, so releasing only this range would let memory creep up.
    file_->release(0, size());
  }

  std::shared_ptr<const MappedFile> file_;
};

}  // namespace

void ByteSource::require(uint64_t offset, size_t length) const {
  if (offset > size() || length > size() - offset) {
    throw InputError("it is cut off after ", counted(size(), "byte"), "; save or copy it again");
  }
}

void ByteSource::read(uint64_t offset, size_t length, void* out) const {
  require(offset, length);
  if (length) read_checked(offset, length, out);
}

std::string ByteSource::text(uint64_t offset, size_t length) const {
  require(offset, length);
  std::string bytes(length, '\0');
  read(offset, length, bytes.data());
  return bytes;
}

ByteSourcePtr open_bytes(const std::string& path) { return std::make_shared<FileBytes>(path); }

}  // namespace mpconvert
