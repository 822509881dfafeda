#include "core/percent_encoding.h"

#include <fmt/format.h>

#include <charconv>

namespace mpconvert {

std::string percent_encode(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    const auto code = static_cast<unsigned char>(byte);
    text += code > ' ' && code <= '~' && code != '%' ? std::string(1, byte) : fmt::format("%{:02x}", code);
  }
  return text;
}

std::string percent_decode(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    unsigned char code = 0;
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           std::from_chars(text.data() + 1, text.data() + 3, code, 16).ptr == text.data() + 3;
    bytes += is_escape ? static_cast<char>(code) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return bytes;
}

}  // namespace mpconvert
