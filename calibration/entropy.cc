#include "calibration/entropy.h"

#include <algorithm>
#include <cmath>

namespace mpconvert {
namespace {

constexpr int kBins = 8001, kMiddle = kBins / 2;  // as in MXNet's calibration
// Stands in for an empty level that clipped values fall on.
constexpr double kSmoothing = 1e-4;

double x_log_x(double x) { return x > 0 ? x * std::log(x) : 0; }

// Totals over all the bins before each edge, so that a candidate costs a step for each level, not for each bin.
struct RunningTotals {
  std::vector<double> count = std::vector<double>(kBins + 1), occupied = count, count_log_count = count;

  RunningTotals(const std::vector<HistogramBin>& histogram, double largest) {
    auto source = histogram.begin();
    double passed = 0;
    for (int edge = 1; edge <= kBins; ++edge) {
      const double position = edge == kBins ? INFINITY : largest * (2.0 * edge / kBins - 1);
      for (; source != histogram.end() && source->high <= position; ++source) passed += source->count;
      const bool splits = source != histogram.end() && source->low < position;
      const double part = splits ? (position - source->low) / (source->high - source->low) * source->count : 0;
      count[edge] = passed + std::round(part);
      occupied[edge] = occupied[edge - 1] + (at(edge - 1) > 0);
      count_log_count[edge] = count_log_count[edge - 1] + x_log_x(at(edge - 1));
    }
  }

  double at(int bin) const { return count[bin + 1] - count[bin]; }
};

// KL(P‖Q). P is the bins from `start` to `stop`, with the clipped values added at its ends. Q is the same bins without
// them, joined into `levels` levels and spread evenly again over the bins that P occupies.
double divergence(const RunningTotals& totals, int start, int stop, int levels) {
  const double all = totals.count[kBins], below = totals.count[start], above = all - totals.count[stop];
  double sum = totals.count_log_count[stop] - totals.count_log_count[start];
  const int width = (stop - start) / levels;
  for (int level = 0; level < levels; ++level) {
    const int first = start + level * width, last = level == levels - 1 ? stop : first + width;
    const double inside = totals.count[last] - totals.count[first];
    double mass = inside, occupied = totals.occupied[last] - totals.occupied[first];
    const auto pile_up = [&](int bin, double clipped) {
      mass += clipped;
      occupied += clipped > 0 && totals.at(bin) == 0;
      sum += x_log_x(totals.at(bin) + clipped) - x_log_x(totals.at(bin));
    };
    if (first == start) pile_up(start, below);
    if (last == stop) pile_up(stop - 1, above);
    if (mass > 0) sum -= mass * std::log(inside > 0 ? inside / occupied : kSmoothing);
  }
  return sum / all + std::log((all - below - above) / all);
}

}  // namespace

float entropy_threshold(const std::vector<HistogramBin>& histogram, float largest, int levels) {
  const RunningTotals totals(histogram, largest);
  int best = kMiddle;
  double least = INFINITY;
  for (int reach = levels / 2; reach <= kMiddle; ++reach) {
    const int start = kMiddle - reach, stop = kMiddle + reach + 1;
    // Clipping nearly everything into one bin would look perfect, as P and Q are then both a single spike.
    if (totals.count[stop] - totals.count[start] <= totals.count[kBins] / 2) continue;
    const double candidate = divergence(totals, start, stop, levels);
    if (candidate < least) {
      least = candidate;
      best = reach;
    }
  }
  return static_cast<float>(largest * (2.0 * best + 1) / kBins);
}

}  // namespace mpconvert
