// Reading an image between its pixels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace mpconvert {

enum class Interpolation : uint8_t { nearest, linear, cubic };
// What lies beyond an image's edge. A mirror stands on the outer edge, or on the centre, of the last pixel.
enum class Beyond : uint8_t { zeros, border, mirror_at_edge, mirror_at_centre };

// The weight of a pixel at some distance from the point that is wanted.
inline float linear_weight(float distance) { return std::max(1 - std::abs(distance), 0.F); }

// Keys' cubic convolution, whose slope at distance 1 is `a`.
inline float cubic_weight(float distance, float a) {
  const float d = std::abs(distance);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? ((a * d - 5 * a) * d + 8 * a) * d - 4 * a : 0;
}

// The pixels and weights that make up one point, built axis by axis and then applied to every channel.
class Stencil {
 public:
  struct Tap {
    int64_t offset;
    float weight;
  };

  void restart(float weight = 1) { taps_.assign(1, {0, weight}); }
  // Outermost axis first. The position is in pixels, and may be any float.
  void add_axis(float position, int64_t length, Interpolation mode, Beyond beyond);

  const std::vector<Tap>& taps() const { return taps_; }
  float operator()(const float* image) const {
    float sum = 0;
    for (const Tap& tap : taps_) sum += tap.weight * image[tap.offset];
    return sum;
  }

 private:
  std::vector<Tap> taps_, earlier_;
};

}  // namespace mpconvert
