// The SIMD loops behind the statistics. Each looks only at the values above `floor` and below kMaskMagnitude.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

namespace mpconvert {

struct Summary {
  float min = INFINITY, max = -INFINITY;
  double sum = 0, square_sum = 0;
  uint64_t count = 0;

  void add(const Summary& other) {
    min = other.min < min ? other.min : min;
    max = other.max > max ? other.max : max;
    sum += other.sum;
    square_sum += other.square_sum;
    count += other.count;
  }
};

Summary summarize(std::span<const float> values, float floor);
// Adds each of `rows` rows, which start `stride` apart, to `columns`.
void summarize_columns(const float* values, int64_t rows, int64_t stride, float floor, std::span<Summary> columns);

// As many as a vector can have lanes.
inline constexpr int kSpareBins = 16;

// The Histogram bin of each value times `scale`. Zeros and the values left out are spread over kSpareBins further
// bins, as counting them all in one would stall the CPU. `bins` needs kSpareBins of room past its end.
void find_bins(std::span<const float> values, float floor, float scale, uint32_t* bins);

// Adds `terms` to `sums`, whose size is a multiple of kSpareBins, and returns the largest sum.
uint32_t add_arrays(const uint32_t* terms, std::span<uint32_t> sums);

}  // namespace mpconvert
