#include "calibration/packed_numbers.h"

#include <simdutf.h>

#include <bit>

#include "core/error.h"

namespace mpconvert {

void NumberPacker::put(uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes_ += static_cast<char>(number | 0x80);
  bytes_ += static_cast<char>(number);
}

void NumberPacker::put_signed(int64_t number) { put(static_cast<uint64_t>(number) << 1 ^ (number >> 63)); }

void NumberPacker::put_float(float number) { put(std::bit_cast<uint32_t>(number)); }

std::string NumberPacker::text() const {
  std::string text(simdutf::base64_length_from_binary(bytes_.size()), '\0');
  simdutf::binary_to_base64(bytes_.data(), bytes_.size(), text.data());
  return text;
}

NumberUnpacker::NumberUnpacker(std::string_view text) {
  bytes_.resize(simdutf::maximal_binary_length_from_base64(text.data(), text.size()));
  const simdutf::result decoded = simdutf::base64_to_binary(text.data(), text.size(), bytes_.data());
  if (decoded.error != simdutf::SUCCESS) throw InputError("a packed list is not Base64");
  bytes_.resize(decoded.count);
}

uint64_t NumberUnpacker::take() {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !done(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes_[position_++]);
    number |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return number;
  }
  throw InputError("a packed list is cut off");
}

int64_t NumberUnpacker::take_signed() {
  const uint64_t number = take();
  return static_cast<int64_t>(number >> 1 ^ -(number & 1));
}

float NumberUnpacker::take_float() { return std::bit_cast<float>(static_cast<uint32_t>(take())); }

}  // namespace mpconvert
