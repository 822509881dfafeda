// Long lists of integers as short JSON strings: each is a base-128 varint, and the bytes are written in Base64.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mpconvert {

class NumberPacker {
 public:
  void put(uint64_t number);
  // Zigzag: 0, -1, 1, -2… are written as 0, 1, 2, 3…
  void put_signed(int64_t number);
  // As its bits.
  void put_float(float number);
  std::string text() const;

 private:
  std::string bytes_;
};

// Throws an InputError on text that is not Base64 or that ends too early.
class NumberUnpacker {
 public:
  explicit NumberUnpacker(std::string_view text);
  bool done() const { return position_ == bytes_.size(); }
  uint64_t take();
  int64_t take_signed();
  float take_float();

 private:
  std::string bytes_;
  size_t position_ = 0;
};

}  // namespace mpconvert
