// A new value passes the observed extreme about as often as the extreme itself was seen: once for each channel that
// reaches it. How far it goes follows from the values just inside, if the tail falls off like exp(-x^2 / spread).
#include "calibration/headroom.h"

#include <algorithm>
#include <cmath>

namespace mpconvert {
namespace {

constexpr double kRoundingNoise = 1.0 / (12 * 255 * 255);  // per squared width of the range
constexpr double kMostHeadroom = 2.5;                      // 8 dB of steps
constexpr double kTailPerChannel = 32;  // how many of the outermost values show how the tail falls off
// Extremes come in clusters, and at the spots that decide the result, so clipping costs more than its mean square says.
constexpr double kClippingWeight = 10;

// `sign` is 1 for the upper end and -1 for the lower. Returns a magnitude.
double extend(const TensorStatistics& statistics, std::vector<HistogramBin> bins, float sign) {
  const auto end_of = [sign](Range range) { return sign > 0 ? range.max : -range.min; };
  const double end = end_of(statistics.range()), count = static_cast<double>(statistics.count());
  if (end <= 0) return 0;
  double reaching = 0;
  for (const Range channel : statistics.channel_ranges()) reaching += end_of(channel) > kReachingShare * end;
  reaching = std::max(reaching, 1.0);

  const double tail = std::max(std::min(kTailPerChannel * reaching, count / 8), 3 * reaching);
  if (sign > 0) std::reverse(bins.begin(), bins.end());
  double seen = 0, inside = 0;
  for (const HistogramBin& bin : bins) {
    seen += static_cast<double>(bin.count);
    if (seen < tail) continue;
    inside = std::clamp<double>(end_of({bin.low, bin.high}), 0, end);
    break;
  }
  const double spread = (end * end - inside * inside) / std::log(tail / reaching);
  const double width = std::max(statistics.range().max, 0.F) - std::min(statistics.range().min, 0.F);
  // Moving the end out lowers the clipping error by so many times what it adds in rounding.
  const double worth = kClippingWeight * reaching / count * spread / (2 * end) / (width * kRoundingNoise);
  return worth > 1 ? std::min(std::sqrt(end * end + spread * std::log(worth)), kMostHeadroom * end) : end;
}

}  // namespace

Range range_with_headroom(const TensorStatistics& statistics) {
  const std::vector<HistogramBin> bins = statistics.histogram();
  return {static_cast<float>(-extend(statistics, bins, -1)), static_cast<float>(extend(statistics, bins, 1))};
}

double typical_headroom(double observations) {
  constexpr double kEnoughObservations = 2e4;  // a Gaussian's extreme grows as √log n, and is at 4σ by then
  return std::clamp(std::sqrt(std::log(kEnoughObservations) / std::log(std::max(observations, 2.0))), 1.0,
                    kMostHeadroom);
}

}  // namespace mpconvert
