#include "kernels/vision/interpolation.h"

namespace mpconvert {
namespace {

// Negative if the pixel counts as zero.
int64_t fold_pixel(int64_t pixel, int64_t length, Beyond beyond) {
  if (pixel >= 0 && pixel < length) return pixel;
  if (beyond == Beyond::zeros || length == 0) return -1;
  if (beyond == Beyond::border || length == 1) return std::clamp<int64_t>(pixel, 0, length - 1);
  const bool at_edge = beyond == Beyond::mirror_at_edge;
  const int64_t period = at_edge ? 2 * length : 2 * length - 2;
  pixel = (pixel % period + period) % period;
  return pixel < length ? pixel : period - pixel - at_edge;
}

}  // namespace

void Stencil::add_axis(float position, int64_t length, Interpolation mode, Beyond beyond) {
  constexpr float kFarthest = 0x1p40F;
  position = position > -kFarthest ? std::min(position, kFarthest) : -kFarthest;
  const float base = mode == Interpolation::nearest ? std::nearbyint(position) : std::floor(position);
  const int last = static_cast<int>(mode), first = mode == Interpolation::cubic ? -1 : 0;
  earlier_.swap(taps_);
  taps_.clear();
  for (int step = first; step <= last; ++step) {
    const int64_t pixel = fold_pixel(static_cast<int64_t>(base) + step, length, beyond);
    if (pixel < 0) continue;
    const float distance = position - base - static_cast<float>(step);
    const float weight = mode == Interpolation::nearest  ? 1
                         : mode == Interpolation::linear ? linear_weight(distance)
                                                         : cubic_weight(distance, -0.75F);
    for (const Tap& tap : earlier_) taps_.push_back({tap.offset * length + pixel, tap.weight * weight});
  }
}

}  // namespace mpconvert
