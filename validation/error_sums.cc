#include "validation/error_sums.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "calibration/statistics.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "validation/error_sums.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Sums whole vectors, as if all values were ordinary. In doubles, as the square of a float may not fit in one.
ErrorSums sum_vectors(const float* expected, const float* actual, int64_t count, double scale) {
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  const auto lanes = static_cast<int64_t>(hn::Lanes(doubles));
  auto signal = hn::Zero(doubles), noise = signal, squares = signal, total = signal, errors = signal;
  auto max_error = signal, max_expected = signal;
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto wanted = hn::PromoteTo(doubles, hn::LoadU(floats, expected + i));
    const auto found = hn::Mul(hn::PromoteTo(doubles, hn::LoadU(floats, actual + i)), hn::Set(doubles, scale));
    const auto error = hn::Sub(found, wanted);
    signal = hn::MulAdd(wanted, wanted, signal);
    noise = hn::MulAdd(error, error, noise);
    squares = hn::MulAdd(found, found, squares);
    total = hn::Add(total, wanted);
    errors = hn::Add(errors, error);
    max_error = hn::Max(max_error, hn::Abs(error));
    max_expected = hn::Max(max_expected, hn::Abs(wanted));
  }
  return {.power = {hn::ReduceSum(doubles, signal), hn::ReduceSum(doubles, noise)},
          .actual_squares = hn::ReduceSum(doubles, squares),
          .expected_sum = hn::ReduceSum(doubles, total),
          .error_sum = hn::ReduceSum(doubles, errors),
          .max_error = hn::ReduceMax(doubles, max_error),
          .max_expected = hn::ReduceMax(doubles, max_expected),
          .count = static_cast<uint64_t>(i)};
}

}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {
namespace {

HWY_EXPORT(sum_vectors);

constexpr int64_t kShortestVectorRun = 16;  // below which the reduction of the lanes costs more than it saves
constexpr int64_t kBlock = 1 << 16;  // a fixed size, so that the order of the sums does not depend on the threads
// What a mask may shrink to, as it must to fit in fp16, and still mask.
constexpr double kWeakestMask = 1e3;
// Huge values are masks only if the others are far smaller. Otherwise the tensor just has a large scale.
constexpr double kLargestBesideMasks = 1e6;

void add_pair(ErrorSums& sums, double wanted, double found, bool huge_is_mask) {
  const double error = found - wanted;
  const bool still_masks = std::copysign(1, wanted) * found >= kWeakestMask;
  if (!std::isfinite(wanted)) {
    ++sums.original_non_finite;
    if (std::isnan(wanted) || still_masks) return;
    ++sums.lost_masks;
    sums.max_mask_error = FLT_MAX;
  } else if (!std::isfinite(found)) {
    ++sums.non_finite;
  } else if (huge_is_mask && std::abs(wanted) >= kMaskMagnitude) {
    sums.masks.add({wanted * wanted, error * error});
    sums.max_mask_error = std::max(sums.max_mask_error, std::abs(error));
    sums.lost_masks += !still_masks;
  } else {
    sums.add({{wanted * wanted, error * error}, found * found, wanted, error, std::abs(error), std::abs(wanted), 1});
  }
}

ErrorSums sum_block(const float* expected, const float* actual, int64_t count, double scale, bool huge_is_mask) {
  ErrorSums sums;
  if (count >= kShortestVectorRun) sums = HWY_DYNAMIC_DISPATCH(sum_vectors)(expected, actual, count, scale);
  if (!std::isfinite(sums.power.noise) || (huge_is_mask && sums.max_expected >= kMaskMagnitude)) sums = {};
  for (auto i = static_cast<int64_t>(sums.count); i < count; ++i) {
    add_pair(sums, expected[i], actual[i] * scale, huge_is_mask);
  }
  return sums;
}

ErrorSums sum_blocks(const float* expected, const float* actual, int64_t count, double scale, bool huge_is_mask) {
  if (count <= kBlock) return sum_block(expected, actual, count, scale, huge_is_mask);
  std::vector<ErrorSums> blocks((count + kBlock - 1) / kBlock);
  parallel_for(static_cast<int64_t>(blocks.size()), 2, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t start = block * kBlock;
      blocks[block] = sum_block(expected + start, actual + start, std::min(kBlock, count - start), scale, huge_is_mask);
    }
  });
  ErrorSums sums;
  for (const ErrorSums& block : blocks) sums.add(block);
  return sums;
}

}  // namespace

double Power::sqnr_db() const {
  if (noise <= 0) return kSqnrLimitDb;
  if (signal <= 0) return -kSqnrLimitDb;
  return std::clamp(10 * std::log10(signal / noise), -kSqnrLimitDb, kSqnrLimitDb);
}

void ErrorSums::add(const ErrorSums& other) {
  power.add(other.power);
  actual_squares += other.actual_squares;
  expected_sum += other.expected_sum;
  error_sum += other.error_sum;
  max_error = std::max(max_error, other.max_error);
  max_expected = std::max(max_expected, other.max_expected);
  count += other.count;
  masks.add(other.masks);
  max_mask_error = std::max(max_mask_error, other.max_mask_error);
  lost_masks += other.lost_masks;
  non_finite += other.non_finite;
  original_non_finite += other.original_non_finite;
}

ErrorFigures ErrorSums::figures() const {
  const double norms = std::sqrt(power.signal) * std::sqrt(actual_squares);
  const double dot = (power.signal + actual_squares - power.noise) / 2;
  const double cosine = norms > 0 ? std::clamp(dot / norms, -1.0, 1.0) : power.noise > 0 ? 0 : 1;
  return {non_finite || lost_masks ? -kSqnrLimitDb : power.sqnr_db(), max_error, cosine, non_finite,
          original_non_finite};
}

ErrorSums sum_errors(const float* expected, const float* actual, int64_t count, double scale) {
  const ErrorSums sums = sum_blocks(expected, actual, count, scale, true);
  if (sums.masks.signal == 0 || sums.max_expected < kLargestBesideMasks) return sums;
  return sum_blocks(expected, actual, count, scale, false);
}

}  // namespace mpconvert
#endif
