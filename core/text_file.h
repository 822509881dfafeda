// Turns the bytes of a user's text file into UTF-8. Every reader of text goes through here.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/mapped_file.h"

namespace mpconvert {

// Text without its byte order mark. UTF-16, which PowerShell's > and Excel write, is decoded. Bytes with no mark are
// taken for UTF-8 as they are. An InputError that leaves naming the file to the caller if the UTF-16 is damaged.
std::string decode_text(std::string_view bytes);

// The position of the first byte that is not valid UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);

// A file as decode_text() gives it. UTF-8 stays mapped, so the file may be larger than memory.
class TextFile {
 public:
  explicit TextFile(const std::string& path);
  TextFile(const TextFile&) = delete;
  TextFile& operator=(const TextFile&) = delete;

  std::string_view text() const { return text_; }
  // Takes the file out of resident memory. It stays readable.
  void release() const { file_->release(0, file_->bytes().size()); }

 private:
  std::shared_ptr<const MappedFile> file_;
  std::string decoded_;
  std::string_view text_;
};

}  // namespace mpconvert
