#include "validation/metrics/spectrum.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "graph/onnx_io.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// The usual analysis for speech synthesis. The model's own rate is not known, and only places the bands.
constexpr int64_t kFrame = 1024, kHop = 256, kBins = kFrame / 2 + 1, kBands = 40;
constexpr double kAssumedRate = 22050;
// What is this far below the loudest band counts as silence, as in librosa's power_to_db.
constexpr double kFloorDb = 80;
// Time warping may stray this many frames from an even stretch.
constexpr int64_t kMostWarp = 64;

using Bands = std::array<float, kBands>;

double mel_of(double hertz) { return std::log1p(hertz / 700); }

// [1, frames, kBins, 2], by the interpreter's own STFT.
Tensor short_time_spectra(std::span<const float> sound) {
  static const Model model =
      parse_model("g (float[1,N,1] x, int64 hop, float[W] window) => (float[1,F,B,2] y) { y = STFT(x, hop, window) }");
  static const Interpreter interpreter(model);
  Tensor padded = Tensor::zeros(DType::fp32, {1, std::ssize(sound) + kFrame, 1}), window(DType::fp32, {kFrame});
  std::ranges::transform(sound, padded.mutable_data<float>() + kFrame / 2,
                         [](float x) { return std::isfinite(x) ? x : 0; });
  for (int64_t i = 0; i < kFrame; ++i) {
    window.mutable_data<float>()[i] =
        static_cast<float>(std::pow(std::sin(std::numbers::pi * static_cast<double>(i) / kFrame), 2));
  }
  return interpreter.run({{"x", padded}, {"hop", Tensor::scalar(kHop)}, {"window", window}})[0].tensor;
}

// The power in triangular mel bands.
std::vector<Bands> band_powers(std::span<const float> sound) {
  const Tensor spectra = short_time_spectra(sound);
  std::vector<Bands> frames(spectra.dim(1));
  for (int64_t bin = 0; bin < kBins; ++bin) {
    const double position =
        (kBands + 1) * mel_of(kAssumedRate * static_cast<double>(bin) / kFrame) / mel_of(kAssumedRate / 2);
    const auto upper = static_cast<int64_t>(position);
    const auto weight = static_cast<float>(position - static_cast<double>(upper));
    for (size_t frame = 0; frame < frames.size(); ++frame) {
      const float* value = spectra.data<float>() + 2 * (frame * kBins + bin);
      const float power = value[0] * value[0] + value[1] * value[1];
      if (upper < kBands) frames[frame][upper] += weight * power;
      if (upper > 0 && upper <= kBands) frames[frame][upper - 1] += (1 - weight) * power;
    }
  }
  return frames;
}

void to_decibels(std::vector<Bands>& frames, float floor) {
  for (Bands& frame : frames) {
    for (float& band : frame)
      band = 10 * std::log10(std::min(std::max(band, floor), std::numeric_limits<float>::max()));
  }
}

double distance(const Bands& left, const Bands& right) {
  float sum = 0;
  for (int64_t band = 0; band < kBands; ++band) sum += (left[band] - right[band]) * (left[band] - right[band]);
  return std::sqrt(sum / kBands);
}

// The mean distance along the best path of dynamic time warping, with Sakoe and Chiba's band and symmetric weights.
double warped_distance(const std::vector<Bands>& expected, const std::vector<Bands>& actual) {
  constexpr double kBarred = std::numeric_limits<double>::infinity();
  const int64_t rows = std::ssize(expected), columns = std::ssize(actual), reach = kMostWarp + columns / rows;
  std::vector<double> above(columns + 1, kBarred), row = above;
  above[0] = 0;
  for (int64_t i = 1; i <= rows; ++i) {
    const int64_t centre = i * columns / rows;
    std::ranges::fill(row, kBarred);
    for (int64_t j = std::max<int64_t>(centre - reach, 1); j <= std::min(centre + reach, columns); ++j) {
      const double cost = distance(expected[i - 1], actual[j - 1]);
      row[j] = cost + std::min({above[j - 1] + cost, above[j], row[j - 1]});
    }
    above.swap(row);
  }
  return above[columns] / static_cast<double>(rows + columns);
}

}  // namespace

Tally tally_spectral_distance(const OutputPair& pair) {
  if (pair.expected.dtype() != DType::fp32 || pair.expected.size() < kHop) return {};
  std::vector<Bands> expected = band_powers(pair.expected.values<float>()),
                     actual = band_powers(pair.actual.values<float>());
  float loudest = 0;
  for (const Bands& frame : expected) loudest = std::max(loudest, std::ranges::max(frame));
  const auto floor = static_cast<float>(loudest * std::pow(10, -kFloorDb / 10));
  if (!std::isnormal(floor)) return {};
  to_decibels(expected, floor);
  to_decibels(actual, floor);
  const auto frames = static_cast<double>(expected.size());
  return {frames * warped_distance(expected, actual), frames};
}

}  // namespace mpconvert
