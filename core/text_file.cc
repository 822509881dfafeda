#include "core/text_file.h"

#include <simdutf.h>

#include <cstring>

#include "core/error.h"

namespace mpconvert {
namespace {

// A view into `bytes`, or into `decoded` if they had to be converted.
std::string_view decode(std::string_view bytes, std::string& decoded) {
  const simdutf::encoding_type mark = simdutf::BOM::check_bom(bytes.data(), bytes.size());
  bytes.remove_prefix(simdutf::BOM::bom_byte_size(mark));
  if (mark == simdutf::unspecified || mark == simdutf::UTF8) return bytes;
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  decoded.resize(3 * units.size());
  decoded.resize(
      mark == simdutf::UTF16_LE   ? simdutf::convert_utf16le_to_utf8(units.data(), units.size(), decoded.data())
      : mark == simdutf::UTF16_BE ? simdutf::convert_utf16be_to_utf8(units.data(), units.size(), decoded.data())
                                  : 0);
  if (decoded.empty() && !units.empty()) throw InputError("it is UTF-32 or damaged UTF-16; save it as UTF-8");
  return decoded;
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  std::string decoded;
  return std::string(decode(bytes, decoded));
}

size_t find_invalid_utf8(std::string_view text) {
  const simdutf::result result = simdutf::validate_utf8_with_errors(text.data(), text.size());
  return result.error == simdutf::SUCCESS ? std::string_view::npos : result.count;
}

TextFile::TextFile(const std::string& path) : file_(MappedFile::open(path)), text_(decode(file_->bytes(), decoded_)) {}

}  // namespace mpconvert
