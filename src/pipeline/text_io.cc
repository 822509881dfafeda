#include "pipeline/text_io.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "core/error.h"

namespace mpconvert {
namespace {

constexpr size_t kMaxBytes = 256'000'000;

void append_utf8(std::string& out, uint32_t code) {
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(extra ? (0xff80U >> extra) | (code >> (6 * extra)) : code);
  for (int i = extra - 1; i >= 0; --i) out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[at + big_endian]) | static_cast<uint8_t>(bytes[at + !big_endian]) << 8;
  };
  std::string out;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    append_utf8(out, code);
  }
  return out;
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
  const bool big_endian = text.starts_with("\xfe\xff");
  if (big_endian || text.starts_with("\xff\xfe")) text = from_utf16(text, big_endian);
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

void print_to_standard_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw SystemError("can't write to standard output: ", std::strerror(errno));
  }
}

}  // namespace mpconvert
