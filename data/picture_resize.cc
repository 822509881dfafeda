// Pillow's resampling, to the bit: rows then columns, with fixed-point weights and 8 bits in between.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/picture.h"

namespace mpconvert {
namespace {

constexpr int kWeightBits = 22;

struct Filter {
  double support;
  double (*weight)(double distance);
};

double sinc(double x) { return x == 0 ? 1 : std::sin(M_PI * x) / (M_PI * x); }

Filter filter_of(Interpolation interpolation) {
  if (interpolation == Interpolation::bilinear) return {1, [](double x) { return 1 - x; }};
  if (interpolation == Interpolation::lanczos) return {3, [](double x) { return sinc(x) * sinc(x / 3); }};
  return {2, [](double x) { return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5; }};
}

// The source pixels of one target pixel.
struct PixelTaps {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

std::vector<PixelTaps> nearest_taps(int64_t from, int64_t to) {
  std::vector<PixelTaps> all(to);
  // Pillow adds the step up, and its rounding errors decide ties.
  const double step = static_cast<double>(from) / static_cast<double>(to);
  double position = step / 2;
  for (PixelTaps& taps : all) {
    taps = {std::min(static_cast<int64_t>(position), from - 1), {1 << kWeightBits}};
    position += step;
  }
  return all;
}

std::vector<PixelTaps> taps_of(int64_t from, int64_t to, Interpolation interpolation) {
  if (interpolation == Interpolation::nearest) return nearest_taps(from, to);
  const Filter filter = filter_of(interpolation);
  // Shrinking widens the filter, which is what keeps it from aliasing.
  const double step = static_cast<double>(from) / static_cast<double>(to), width = std::max(step, 1.0);
  std::vector<PixelTaps> all(to);
  std::vector<double> weights;
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    all[i].first = std::max<int64_t>(std::llround(centre - filter.support * width), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + filter.support * width), from);
    weights.clear();
    for (int64_t x = all[i].first; x < end; ++x) {
      const double distance = std::abs((static_cast<double>(x) - centre + 0.5) * (1 / width));
      weights.push_back(distance < filter.support ? filter.weight(distance) : 0);
    }
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights) all[i].weights.push_back(std::lround(weight / sum * (1 << kWeightBits)));
  }
  return all;
}

uint8_t blend(const uint8_t* source, int64_t stride, const std::vector<int32_t>& weights) {
  int32_t sum = 1 << (kWeightBits - 1);
  for (const int32_t weight : weights) {
    sum += *source * weight;
    source += stride;
  }
  return std::clamp(sum >> kWeightBits, 0, 255);
}

Picture resize_axis(const Picture& source, int64_t size, bool is_vertical, Interpolation interpolation) {
  Picture target =
      Picture::blank(is_vertical ? size : source.height, is_vertical ? source.width : size, source.channels);
  const std::vector<PixelTaps> all = taps_of(is_vertical ? source.height : source.width, size, interpolation);
  const int64_t stride = source.channels * (is_vertical ? source.width : 1);
  uint8_t* out = target.pixels.data();
  for (int64_t y = 0; y < target.height; ++y) {
    for (int64_t x = 0; x < target.width; ++x) {
      const PixelTaps& taps = all[is_vertical ? y : x];
      const uint8_t* first = is_vertical ? source.at(taps.first, x) : source.at(y, taps.first);
      for (int64_t channel = 0; channel < source.channels; ++channel)
        *out++ = blend(first + channel, stride, taps.weights);
    }
  }
  return target;
}

}  // namespace

Picture resized(Picture picture, int64_t height, int64_t width, Interpolation interpolation) {
  if (width != picture.width) picture = resize_axis(picture, width, false, interpolation);
  if (height != picture.height) picture = resize_axis(picture, height, true, interpolation);
  return picture;
}

Picture to_grey(const Picture& picture) {
  Picture grey = Picture::blank(picture.height, picture.width, 1);
  for (size_t i = 0; i < grey.pixels.size(); ++i) {
    const uint8_t* rgb = &picture.pixels[3 * i];
    grey.pixels[i] = (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;  // ITU-R 601 luma
  }
  return grey;
}

}  // namespace mpconvert
