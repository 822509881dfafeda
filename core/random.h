#pragma once

#include <cmath>
#include <cstdint>

#include "core/hash.h"

namespace mpconvert {

// A seed for the thing of this name, the same everywhere.
inline uint64_t seed_of(uint64_t seed, std::string_view name) {
  for (const char character : name) seed = mix(seed, static_cast<unsigned char>(character));
  return mix(seed, name.size());
}

// Seeded draws that, unlike <random>'s distributions, are the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(mix(0, seed)) {}

  uint64_t bits() { return mix(seed_, position_++); }
  // In [0, bound).
  uint64_t below(uint64_t bound) { return bits() % bound; }
  // In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * M_PI * uniform());
  }

 private:
  uint64_t seed_, position_ = 0;
};

}  // namespace mpconvert
