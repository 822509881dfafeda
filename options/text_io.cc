#include "options/text_io.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "core/error.h"

namespace mpconvert {
namespace {

constexpr size_t kMaxBytes = 256'000'000;

std::string from_utf16(std::string_view bytes, const std::string& path) {
  const bool big_endian = bytes[0] == '\xfe';
  std::u16string units;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    units += static_cast<char16_t>(static_cast<uint8_t>(bytes[at + big_endian]) |
                                   static_cast<uint8_t>(bytes[at + !big_endian]) << 8);
  }
  try {
    return std::filesystem::path(units).string();  // the standard library's only converter that is not deprecated
  } catch (const std::filesystem::filesystem_error&) {
    throw InputError("can't read ", quote(path), " as UTF-16; save it as UTF-8");
  }
}

}  // namespace

std::string read_text_file(const std::string& path) {
  const auto close = [](std::FILE* file) { return file == stdin ? 0 : std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(path == "-" ? stdin : std::fopen(path.c_str(), "rb"));
  std::string text;
  std::array<char, 65536> buffer{};
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    text.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    if (text.size() > kMaxBytes) throw InputError(quote(path), " is larger than ", byte_count(kMaxBytes));
  }
  if (!file || std::ferror(file.get())) throw InputError("can't read ", quote(path), ": ", std::strerror(errno));
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return from_utf16(text, path);
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

void print_to_standard_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw SystemError("can't write to standard output: ", std::strerror(errno));
  }
}

}  // namespace mpconvert
