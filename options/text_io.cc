#include "options/text_io.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "core/error.h"
#include "core/text_file.h"
#include "data/stored_array.h"

namespace mpconvert {
namespace {

constexpr size_t kMaxBytes = 256'000'000;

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
  return in_file(quote(path), [&] { return decode_text(text); });
}

void print_to_standard_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw SystemError("can't write to standard output: ", std::strerror(errno));
  }
}

}  // namespace mpconvert
