#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

namespace mpconvert {

// A sum of finite numbers that comes out the same in any order.
//
// Each term is cut into 32-bit digits at fixed binary places, and only the two highest places that any term has
// reached are kept. No carry passes between them, so dropping a place early or late makes no difference.
struct ExactSum {
  int32_t place = 0;  // of `high`, which counts units of 2^(32 * place - 1023)
  int64_t high = 0, low = 0;

  static ExactSum of(double term) {
    const auto place = static_cast<int32_t>(std::bit_cast<uint64_t>(term) >> 57 & 0x3f);
    if (place == 0) return {};
    const double digits = term * std::bit_cast<double>(static_cast<uint64_t>(2046 - 32 * place) << 52);
    const auto high = static_cast<int64_t>(digits);
    return {place, high, static_cast<int64_t>((digits - static_cast<double>(high)) * 0x1p32)};
  }

  void add(ExactSum other) {
    if (other.place > place) std::swap(*this, other);
    if (other.place == place) {
      high = wrapping_sum(high, other.high);
      low = wrapping_sum(low, other.low);
    } else if (other.place == place - 1) {
      low = wrapping_sum(low, other.high);
    }
  }

  double value() const {
    return std::ldexp(static_cast<double>(high) + static_cast<double>(low) * 0x1p-32, 32 * place - 1023);
  }

 private:
  // It takes 2^31 terms, or a damaged file, to wrap.
  static int64_t wrapping_sum(int64_t left, int64_t right) {
    return static_cast<int64_t>(static_cast<uint64_t>(left) + static_cast<uint64_t>(right));
  }
};

}  // namespace mpconvert
