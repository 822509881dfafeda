// What a TensorStatistics holds. For this folder only.
#pragma once

#include "calibration/exact_sum.h"
#include "calibration/histogram.h"
#include "calibration/scan.h"
#include "calibration/statistics.h"

namespace mpconvert {

// A Summary whose sums don't depend on the order of the samples.
struct Moments {
  float min = INFINITY, max = -INFINITY;
  uint64_t count = 0;
  ExactSum sum, square_sum;

  static Moments of(const Summary& summary);
  void add(const Moments& other);
  Range range() const { return count > 0 ? Range{min, max} : Range{}; }
  double average(const ExactSum& total) const { return count > 0 ? total.value() / static_cast<double>(count) : 0; }
};

struct ScanSettings {
  std::optional<int64_t> axis;  // of the channels
  bool channels_last = false;   // the tensor's last axis stands for `axis`
  bool may_hold_masks = false;  // values far below all the others are masks, even above -kMaskMagnitude
  bool with_histogram = true;
};

struct TensorStatistics::State {
  Moments whole;
  Histogram histogram;
  uint64_t zero_count = 0, nan_count = 0, infinity_count = 0, mask_count = 0;
  uint64_t largest_size = 0;  // 0 until a tensor with elements is seen
  float largest_mask = 0;     // a magnitude
  int64_t channel_axis = 0;   // if there are channels
  std::vector<Moments> channels;

  void add(const Tensor& tensor, const ScanSettings& settings);
  // Ends the adding of a Relu's results without a histogram: theirs is the positive half of its input's.
  void take_positive_half(const Histogram& input);
  void merge(const State& other);

 private:
  void count_left_out(std::span<const float> values, float floor);
  // Whether figures for these channels can be added. If not, none are kept from now on.
  bool accepts_channels(int64_t axis, size_t count);
};

}  // namespace mpconvert
