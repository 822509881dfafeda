#include "calibration/packed_numbers.h"

#include <array>
#include <bit>

#include "core/error.h"

namespace mpconvert {
namespace {

constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

constexpr auto kDigitOf = [] {
  std::array<int8_t, 256> digits{};
  digits.fill(-1);
  for (int8_t digit = 0; digit < 64; ++digit) digits[static_cast<uint8_t>(kAlphabet[digit])] = digit;
  return digits;
}();

}  // namespace

void NumberPacker::put(uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes_ += static_cast<char>(number | 0x80);
  bytes_ += static_cast<char>(number);
}

void NumberPacker::put_signed(int64_t number) { put(static_cast<uint64_t>(number) << 1 ^ (number >> 63)); }

void NumberPacker::put_float(float number) { put(std::bit_cast<uint32_t>(number)); }

std::string NumberPacker::text() const {
  std::string text;
  uint32_t pending = 0;
  int bits = 0;
  for (const char byte : bytes_) {
    pending = pending << 8 | static_cast<uint8_t>(byte);
    for (bits += 8; bits >= 6; bits -= 6) text += kAlphabet[pending >> (bits - 6) & 63];
  }
  if (bits > 0) text += kAlphabet[pending << (6 - bits) & 63];
  text.append(-text.size() % 4, '=');
  return text;
}

NumberUnpacker::NumberUnpacker(std::string_view text) {
  uint32_t pending = 0;
  int bits = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const int digit = kDigitOf[static_cast<uint8_t>(letter)];
    if (digit < 0) throw InputError("a packed list is not Base64");
    pending = pending << 6 | digit;
    if ((bits += 6) >= 8) bytes_ += static_cast<char>(pending >> (bits -= 8));
  }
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
