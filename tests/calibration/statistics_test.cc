#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "calibration/histogram.h"
#include "calibration/methods.h"
#include "calibration/statistics_file.h"
#include "core/parallel.h"
#include "core/random.h"

namespace mpconvert {
namespace {

Tensor normal(Random& random, const Shape& shape, double scale = 1) {
  Tensor tensor(DType::fp32, shape);
  for (float& value : tensor.mutable_values<float>()) value = static_cast<float>(random.normal() * scale);
  return tensor;
}

TensorStatistics observe(const std::vector<Tensor>& tensors, std::optional<int64_t> axis = std::nullopt) {
  TensorStatistics statistics;
  for (const Tensor& tensor : tensors) statistics.add(tensor, axis);
  return statistics;
}

TensorStatistics observe_values(const std::vector<float>& values) { return observe({Tensor::vector(values)}); }

std::string text_of(const TensorStatistics& statistics) {
  StatisticsFile file;
  file.statistics.tensors["x"] = statistics;
  return serialize_statistics(file);
}

TEST(Statistics, AreTheSameInAnyOrderGroupingAndThreadCount) {
  Random random(1);
  std::vector<Tensor> tensors;
  for (const double scale : {1.0, 1e-3, 0.0, 4e4, 1e-12, 7.0, 1e-35, 1e-42}) {
    for (const int64_t rows : {2, 1200}) tensors.push_back(normal(random, {rows, 37}, scale));
  }
  const std::string expected = text_of(observe(tensors, -1));
  for (int trial = 0; trial < 9; ++trial) {
    set_thread_count(1 + trial % 3);
    for (size_t i = tensors.size(); i > 1; --i) std::swap(tensors[i - 1], tensors[random.below(i)]);
    std::vector<TensorStatistics> groups(4);
    for (const Tensor& tensor : tensors) groups[random.below(groups.size())].add(tensor, -1);
    TensorStatistics merged;
    for (const TensorStatistics& group : groups) merged.merge(group);
    EXPECT_TRUE(text_of(merged) == expected) << "trial " << trial;
  }
}

TEST(Statistics, ChannelFiguresMatchPlainLoops) {
  Random random(2);
  const Tensor tensor = normal(random, {3, 100, 1030});
  for (const int64_t axis : {0, 1, 2}) {
    const TensorStatistics statistics = observe({tensor}, axis);
    const int64_t count = tensor.dim(axis), stride = strides_of(tensor.shape())[axis];
    std::vector<double> sums(count), squares(count);
    std::vector<float> highest(count, -INFINITY);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const float value = tensor.data<float>()[i];
      const int64_t channel = i / stride % count;
      sums[channel] += value;
      squares[channel] += value * value;
      highest[channel] = std::max(highest[channel], value);
    }
    const auto ranges = statistics.channel_ranges();
    const auto means = statistics.channel_means(), mean_squares = statistics.channel_mean_squares();
    for (int64_t channel = 0; channel < count; ++channel) {
      EXPECT_EQ(ranges[channel].max, highest[channel]);
      EXPECT_NEAR(means[channel], sums[channel] * count / tensor.size(), 1e-5);
      EXPECT_NEAR(mean_squares[channel], squares[channel] * count / tensor.size(), 1e-5);
    }
  }
}

TEST(Statistics, ChannelsAreDroppedWhenTheirNumberVaries) {
  Random random(3);
  const Tensor four = normal(random, {2, 4}), five = normal(random, {2, 5});
  EXPECT_EQ(observe({four, Tensor(DType::fp32, {0, 7}), four}, 1).channel_ranges().size(), 4U);
  EXPECT_FALSE(observe({four, five, four}, 1).channel_axis());
}

TEST(Statistics, EachBinCountsTheValuesBetweenItsEdges) {
  Random random(4);
  std::vector<float> values(20000);
  for (float& value : values) value = static_cast<float>(random.normal() * std::exp(random.normal() * 8 - 20));
  const auto bins = observe_values(values).histogram();
  std::sort(values.begin(), values.end());
  auto value = values.begin();
  for (const HistogramBin& bin : bins) {
    for (uint64_t i = 0; i < bin.count; ++i, ++value) ASSERT_TRUE(bin.low <= *value && *value <= bin.high);
  }
  EXPECT_EQ(value, values.end());
}

TEST(Statistics, CountsPassThirtyTwoBits) {
  Histogram histogram;
  const std::vector<float> ones(5000, 1);
  histogram.add(ones, -kMaskMagnitude, 1);
  const uint32_t bin = histogram.entries()[0].bin;
  histogram.add({bin, (1U << 31) - 5001});
  histogram.add(ones, -kMaskMagnitude, 1);
  histogram.merge(Histogram(histogram));
  EXPECT_EQ(histogram.entries()[0].count, 2 * ((uint64_t{1} << 31) + 4999));
}

TEST(Statistics, MasksAndNonFiniteValuesSetNoRange) {
  const TensorStatistics statistics = observe_values({NAN, INFINITY, -INFINITY, -3.4e38F, -1e9F, 0, -0.0F, 2, 4});
  EXPECT_EQ(std::pair(statistics.range().min, statistics.range().max), std::pair(0.0F, 4.0F));
  EXPECT_EQ((std::vector{statistics.count(), statistics.zero_count(), statistics.nan_count(),
                         statistics.infinity_count(), statistics.mask_count()}),
            (std::vector<uint64_t>{4, 2, 1, 2, 2}));
  EXPECT_EQ(statistics.mean(), 1.5);
  EXPECT_EQ(statistics.max_finite_magnitude(), 3.4e38F);
}

constexpr std::array kMethods = {CalibrationMethod::automatic, CalibrationMethod::naive, CalibrationMethod::entropy,
                                 CalibrationMethod::percentile, CalibrationMethod::mse};
constexpr QuantizationGrid kSymmetric{true, 255}, kAffine{false, 256};

TEST(Methods, ConstantAndEmptyTensorsGetAUsableRangeAndANote) {
  for (const std::vector<float>& values : {std::vector<float>{}, {0, 0}, {NAN}, {-3, -3}, {1e-40F, 0}}) {
    for (const CalibrationMethod method : kMethods) {
      const CalibratedRange chosen = choose_range(observe_values(values), method, kAffine);
      EXPECT_TRUE(chosen.range.min <= 0 && chosen.range.max >= 0 && chosen.range.max - chosen.range.min >= 1);
      EXPECT_FALSE(chosen.note.empty());
    }
  }
}

TEST(Methods, DataFarFromZeroIsNotClippedAway) {
  Random random(5);
  Tensor tensor = normal(random, {50000}, 0.1);
  for (float& value : tensor.mutable_values<float>()) value += 5;
  for (const CalibrationMethod method : kMethods)
    EXPECT_GT(choose_range(observe({tensor}), method, kAffine).range.max, 5.1);
}

TEST(Methods, PercentileMatchesTheNormalDistribution) {
  Random random(6);
  const TensorStatistics statistics = observe({normal(random, {400000})});
  EXPECT_NEAR(choose_range(statistics, CalibrationMethod::percentile, kSymmetric, 99).range.max, 2.576, 0.02);
  EXPECT_NEAR(choose_range(statistics, CalibrationMethod::percentile, kAffine, 99).range.min, -2.576, 0.03);
}

TEST(Methods, MseHasTheLeastErrorAndTheEstimateIsRight) {
  Random random(7);
  Tensor tensor = normal(random, {400000});
  tensor.mutable_data<float>()[0] = 12;
  const TensorStatistics statistics = observe({tensor});
  const auto error_of = [&](CalibrationMethod method) {
    const Range range = choose_range(statistics, method, kSymmetric).range;
    const double step = range.max / 127;
    double sum = 0;
    for (const float value : tensor.values<float>()) {
      sum += std::pow(value - std::clamp(std::rint(value / step), -127.0, 127.0) * step, 2);
    }
    EXPECT_NEAR(quantization_error(statistics, range, kSymmetric) * tensor.size() / sum, 1, 0.02);
    return sum;
  };
  const double least = error_of(CalibrationMethod::mse);
  for (const CalibrationMethod method : kMethods) EXPECT_LE(least, error_of(method) * 1.01);
  EXPECT_LT(error_of(CalibrationMethod::automatic), error_of(CalibrationMethod::naive) / 2);
}

}  // namespace
}  // namespace mpconvert
