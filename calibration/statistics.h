// What one pass over the samples learns about each float value. Statistics merge exactly, in any order.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "calibration/calibration_settings.h"
#include "data/dataset.h"
#include "runtime/interpreter.h"

namespace mpconvert {

// Finite values at least this large in magnitude are taken for masks, such as -1e9 or the lowest float.
inline constexpr float kMaskMagnitude = 1e9F;

// The values in [low, high).
struct HistogramBin {
  float low, high;
  uint64_t count;
};

// "Ordinary" values are those that are finite and no masks. Only they count toward ranges, moments and histograms.
class TensorStatistics {
 public:
  TensorStatistics();
  TensorStatistics(const TensorStatistics& other);
  TensorStatistics& operator=(const TensorStatistics& other);
  ~TensorStatistics();

  // `tensor` is fp32. Without a `channel_axis`, no per-channel figures are kept.
  void add(const Tensor& tensor, std::optional<int64_t> channel_axis = std::nullopt);
  void merge(const TensorStatistics& other);

  uint64_t count() const;  // of ordinary values
  uint64_t zero_count() const;
  uint64_t nan_count() const;
  uint64_t infinity_count() const;
  uint64_t mask_count() const;
  uint64_t largest_size() const;  // the most elements in one tensor
  Range range() const;            // {0, 0} if count() is 0
  float max_magnitude() const;
  float max_finite_magnitude() const;  // masks included
  double mean() const;
  double mean_square() const;

  // Absent, and the lists empty, if the number of channels varied.
  std::optional<int64_t> channel_axis() const;
  std::vector<Range> channel_ranges() const;
  std::vector<double> channel_means() const;
  std::vector<double> channel_mean_squares() const;

  // The occupied bins in rising order. Exact zeros are left out.
  std::vector<HistogramBin> histogram() const;

  struct State;
  const State& state() const { return *state_; }
  State& state() { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

// How much work each linear layer does, by node name.
using WorkTable = std::map<std::string, int64_t>;

struct ModelStatistics {
  std::map<std::string, TensorStatistics> tensors;  // by value name; never-reached values are absent
  WorkTable multiply_adds;                          // summed over the samples
  uint64_t sample_count = 0;

  // Null if the value was never reached.
  const TensorStatistics* find(const std::string& name) const;
  void merge(const ModelStatistics& other);
  // Takes in the values of a stretched sample. Counts, sizes and work stay those of the user's samples.
  void widen(const ModelStatistics& stretched);
};

// One pass, in memory that does not grow with the samples. Without a watch list, every float value is observed.
ModelStatistics collect_statistics(const Model& model, const Dataset& samples, const RunSettings& settings = {},
                                   const WatchList& watched = {});

}  // namespace mpconvert
