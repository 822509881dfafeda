#include "calibration/methods.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "calibration/entropy.h"
#include "core/text.h"

namespace mpconvert {
namespace {

// Narrower ranges would give scales whose products with other scales underflow.
constexpr float kNarrowest = 1e-20F;

// Includes 0, and is even about it if the grid is.
Range fit_to_grid(Range range, QuantizationGrid grid) {
  const float below = std::max(0.0F, -range.min), above = std::max(0.0F, range.max);
  return grid.symmetric ? Range{-std::max(below, above), std::max(below, above)} : Range{0 - below, above};
}

// The values that a range's integers stand for. The zero point is an integer, which shifts the ends a little.
struct Levels {
  double step, lowest, highest;

  Levels(Range range, QuantizationGrid grid) {
    range = fit_to_grid(range, grid);
    step = std::max<double>(static_cast<double>(range.max) - range.min, kNarrowest) / (grid.levels - 1);
    lowest = std::round(range.min / step) * step;
    highest = lowest + step * (grid.levels - 1);
  }
};

// What every method works from.
struct Observed {
  const TensorStatistics& statistics;
  QuantizationGrid grid;
  double percentile;
  Range extremes = statistics.range();
  std::vector<HistogramBin> bins = statistics.histogram();

  double centre(const HistogramBin& bin) const {
    return (static_cast<double>(std::max(bin.low, extremes.min)) + std::min(bin.high, extremes.max)) / 2;
  }
  Range clipped(float low, float high) const {
    return fit_to_grid({std::max(extremes.min, low), std::min(extremes.max, high)}, grid);
  }

  double error(Range range) const {
    const Levels levels(range, grid);
    double sum = 0;
    for (const HistogramBin& bin : bins) {
      const double value = centre(bin);
      const double kept = std::clamp(std::rint(value / levels.step) * levels.step, levels.lowest, levels.highest);
      // Where bins are wider than steps, the centre says nothing about rounding.
      const bool coarse = bin.high - bin.low > levels.step && value > levels.lowest && value < levels.highest;
      sum += bin.count * (coarse ? levels.step * levels.step / 12 : (value - kept) * (value - kept));
    }
    return sum / static_cast<double>(std::max<uint64_t>(statistics.count(), 1));
  }
};

// A smooth model of the squared error that takes a few binary searches: enough to try thousands of ranges.
class ErrorModel {
 public:
  explicit ErrorModel(const Observed& observed) : grid_(observed.grid), totals_(1) {
    for (const HistogramBin& bin : observed.bins) {
      const double value = observed.centre(bin);
      const auto count = static_cast<double>(bin.count);
      const Totals last = totals_.back();
      centres_.push_back(value);
      totals_.push_back({last.count + count, last.sum + count * value, last.square_sum + count * value * value});
    }
  }

  double operator()(Range range) const {
    const Levels levels(range, grid_);
    const double near_low = std::max(levels.lowest, -levels.step / 2);
    const double near_high = std::min(levels.highest, levels.step / 2);
    const double rounded = between(levels.lowest, near_low).count + between(near_high, levels.highest).count;
    return between(-INFINITY, levels.lowest).distance_to(levels.lowest) +
           between(levels.highest, INFINITY).distance_to(levels.highest) + between(near_low, near_high).square_sum +
           rounded * levels.step * levels.step / 12;
  }

 private:
  struct Totals {
    double count = 0, sum = 0, square_sum = 0;
    double distance_to(double point) const { return square_sum - 2 * point * sum + point * point * count; }
  };

  Totals between(double low, double high) const {
    const auto before = [this](double value) {
      return totals_[std::lower_bound(centres_.begin(), centres_.end(), value) - centres_.begin()];
    };
    const Totals first = before(low), last = before(high);
    return {last.count - first.count, last.sum - first.sum, last.square_sum - first.square_sum};
  }

  QuantizationGrid grid_;
  std::vector<double> centres_;
  std::vector<Totals> totals_;
};

Range naive_range(const Observed& observed) { return fit_to_grid(observed.extremes, observed.grid); }

Range entropy_range(const Observed& observed) {
  const bool one_sided = !observed.grid.symmetric && (observed.extremes.min >= 0 || observed.extremes.max <= 0);
  const int levels = one_sided ? 2 * observed.grid.levels - 1 : (observed.grid.levels - 1) | 1;
  const float threshold = entropy_threshold(observed.bins, observed.statistics.max_magnitude(), levels);
  return observed.clipped(-threshold, threshold);
}

// Drops bins from the ends until the allowance is spent: the larger magnitude first, or half from each end.
Range percentile_range(const Observed& observed) {
  const double allowance = static_cast<double>(observed.statistics.count()) * (1 - observed.percentile / 100);
  const bool shared = observed.grid.symmetric || observed.extremes.min >= 0 || observed.extremes.max <= 0;
  auto first = observed.bins.begin(), last = observed.bins.end() - 1;
  if (shared) {
    for (double left = allowance; first < last;) {
      const bool from_below = -first->low > last->high;
      left -= static_cast<double>(from_below ? first->count : last->count);
      if (left < 0) break;
      from_below ? ++first : --last;
    }
  } else {
    for (double left = allowance / 2; first < last && (left -= first->count) >= 0;) ++first;
    for (double left = allowance / 2; first < last && (left -= last->count) >= 0;) --last;
  }
  return observed.clipped(first->low, last->high);
}

// Moves both ends together and then, on an affine grid, each alone, in steps of 1% down to 1/1000 of the extreme.
Range mse_range(const Observed& observed) {
  constexpr int kSteps = 690;  // of 1% each, down to a thousandth of the range
  const ErrorModel error(observed);
  const Range widest = naive_range(observed);
  Range best = widest;
  double least = error(best);
  const auto search = [&](bool moves_min, bool moves_max) {
    const Range start = best;
    float factor = 1;
    for (int step = 0; step < kSteps; ++step, factor *= 0.99F) {
      const Range range{moves_min ? widest.min * factor : start.min, moves_max ? widest.max * factor : start.max};
      if (const double candidate = error(range); candidate < least) {
        least = candidate;
        best = range;
      }
    }
  };
  search(true, true);
  for (int round = 0; round < 2 && !observed.grid.symmetric && widest.min < 0 && widest.max > 0; ++round) {
    search(true, false);
    search(false, true);
  }
  return best;
}

struct Method {
  CalibrationMethod method;
  Range (*choose)(const Observed&);
  bool tried_by_auto;
};

// `auto` leaves out entropy, which is slow and by this measure can't beat mse.
constexpr std::array kMethods = {
    Method{CalibrationMethod::naive, naive_range, true},
    Method{CalibrationMethod::percentile, percentile_range, true},
    Method{CalibrationMethod::mse, mse_range, true},
    Method{CalibrationMethod::entropy, entropy_range, false},
};

// Other inputs will reach further than the samples did, so a method must win clearly to replace an earlier one.
CalibratedRange least_error_range(const Observed& observed) {
  constexpr double kClearWin = 0.85;  // a smaller gain is within the histogram's own error
  CalibratedRange best{};
  double least = INFINITY;
  for (const Method& row : kMethods) {
    if (!row.tried_by_auto) continue;
    const Range range = row.choose(observed);
    if (const double error = observed.error(range); error < least * kClearWin) {
      least = error;
      best = {range, row.method};
    }
  }
  return best;
}

}  // namespace

CalibratedRange choose_range(const TensorStatistics& statistics, CalibrationMethod method, QuantizationGrid grid,
                             double percentile) {
  const Range extremes = statistics.range();
  if (statistics.max_magnitude() < kNarrowest) {
    return {fit_to_grid({0, 1}, grid), CalibrationMethod::naive,
            statistics.count() > 0 ? "always zero in calibration" : "no finite value was seen in calibration"};
  }
  if (extremes.min == extremes.max) {
    return {fit_to_grid(extremes, grid), CalibrationMethod::naive, cat("always ", extremes.min, " in calibration")};
  }
  const Observed observed{statistics, grid, percentile};
  CalibratedRange chosen{naive_range(observed), CalibrationMethod::naive};
  if (observed.bins.empty()) return chosen;
  if (method == CalibrationMethod::automatic) chosen = least_error_range(observed);
  for (const Method& row : kMethods) {
    if (row.method == method) chosen = {row.choose(observed), method};
  }
  if (chosen.range.max - chosen.range.min < kNarrowest) chosen = {naive_range(observed), CalibrationMethod::naive};
  return chosen;
}

double quantization_error(const TensorStatistics& statistics, Range range, QuantizationGrid grid) {
  return Observed{statistics, grid, 100}.error(range);
}

}  // namespace mpconvert
