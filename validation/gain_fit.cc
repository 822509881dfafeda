#include "validation/gain_fit.h"

#include <algorithm>
#include <cmath>

#include "core/axis_view.h"
#include "validation/error_sums.h"

namespace mpconvert {
namespace {

// A line fits any two points, and takes too much of the noise of few.
constexpr double kLeastPoints = 4, kLeastRowLength = 16;

}  // namespace

void GainFit::Moments::add(const Moments& other) {
  count += other.count, x += other.x, y += other.y, xx += other.xx, xy += other.xy, yy += other.yy;
}

// What is left of y once the best line through x is taken away. Rescaling never flips a sign.
double GainFit::Moments::residual() const {
  if (count < kLeastPoints) return xx - 2 * xy + yy;
  const double variance = xx - x * x / count, covariance = xy - x * y / count, spread = yy - y * y / count;
  if (variance <= 0 || covariance <= 0) return std::max(spread, 0.0);
  return std::max(spread - covariance * covariance / variance, 0.0) * count / (count - 2);
}

void GainFit::add(const Tensor& expected, const Tensor& actual) {
  if (expected.rank() == 0 || expected.size() == 0) return;
  const AxisView view(expected.shape(), expected.rank() > 1 ? 1 : 0);
  const int64_t length = expected.dim(-1);
  channels_[0].resize(std::max<size_t>(channels_[0].size(), view.length));
  channels_[1].resize(std::max<size_t>(channels_[1].size(), length));
  const float *wanted = expected.data<float>(), *found = actual.data<float>();
  for (int64_t start = 0; start < expected.size(); start += length) {
    Moments row;
    for (int64_t at = start; at < start + length; ++at) {
      const double x = found[at], y = wanted[at];
      if (!std::isfinite(x + y)) continue;
      const Moments point{1, x, y, x * x, x * y, y * y};
      channels_[0][at / view.inner % view.length].add(point);
      channels_[1][at - start].add(point);
      row.add(point);
    }
    row_residual_ += row.count < kLeastRowLength ? row.xx - 2 * row.xy + row.yy : row.residual();
    whole_.add(row);
  }
}

void GainFit::add(const GainFit& other) {
  for (const int axis : {0, 1}) {
    channels_[axis].resize(std::max(channels_[axis].size(), other.channels_[axis].size()));
    for (size_t at = 0; at < other.channels_[axis].size(); ++at) channels_[axis][at].add(other.channels_[axis][at]);
  }
  whole_.add(other.whole_);
  row_residual_ += other.row_residual_;
}

GainFit::Result GainFit::best() const {
  double least = row_residual_;
  for (const std::vector<Moments>& channels : channels_) {
    double sum = 0;
    for (const Moments& channel : channels) sum += channel.residual();
    least = std::min(least, sum);
  }
  constexpr double kAsGood = 2, kFp32Noise = 1e-12;  // in power
  return {Power{whole_.yy, least}.sqnr_db(), whole_.residual() <= kAsGood * least + kFp32Noise * whole_.yy};
}

}  // namespace mpconvert
