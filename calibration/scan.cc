#include "calibration/scan.h"

#include <algorithm>
#include <array>

#include "calibration/histogram.h"
#include "calibration/statistics.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "calibration/scan.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, kSpareBins>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr size_t kLanes = hn::MaxLanes(Floats());

// Lanes past the end hold NaN, which every loop leaves out.
HWY_INLINE Vector load(const float* values, size_t available) {
  if (HWY_LIKELY(available >= kLanes)) return hn::LoadU(Floats(), values);
  return hn::LoadNOr(hn::NaN(Floats()), Floats(), values, available);
}

HWY_INLINE hn::Mask<Floats> is_ordinary(Vector values, Vector floor) {
  return hn::And(hn::Gt(values, floor), hn::Lt(values, hn::Set(Floats(), kMaskMagnitude)));
}

// A Summary in each lane. Its sums are fp32, so it takes a few hundred values at most.
struct LaneSummaries {
  Vector min, max, sum, square_sum;
  hn::Vec<Integers> count;

  HWY_INLINE void clear() {
    min = hn::Inf(Floats());
    max = hn::Neg(min);
    sum = square_sum = hn::Zero(Floats());
    count = hn::Zero(Integers());
  }
  HWY_INLINE void add(Vector values, Vector floor) {
    const auto ordinary = is_ordinary(values, floor);
    const Vector kept = hn::IfThenElseZero(ordinary, values);
    min = hn::Min(min, hn::IfThenElse(ordinary, values, hn::Inf(Floats())));
    max = hn::Max(max, hn::IfThenElse(ordinary, values, hn::Set(Floats(), -INFINITY)));
    sum = hn::Add(sum, kept);
    square_sum = hn::Add(square_sum, hn::Mul(kept, kept));
    count = hn::Sub(count, hn::BitCast(Integers(), hn::VecFromMask(Floats(), ordinary)));
  }
};

Summary summarize(std::span<const float> values, float floor) {
  constexpr size_t kRun = 2048;
  const Floats floats;
  const Vector floors = hn::Set(floats, floor);
  Summary total;
  for (size_t start = 0; start < values.size(); start += kRun) {
    const size_t end = std::min(start + kRun, values.size());
    LaneSummaries lanes;
    lanes.clear();
    for (size_t i = start; i < end; i += kLanes) lanes.add(load(&values[i], end - i), floors);
    total.add({hn::ReduceMin(floats, lanes.min), hn::ReduceMax(floats, lanes.max), hn::ReduceSum(floats, lanes.sum),
               hn::ReduceSum(floats, lanes.square_sum), static_cast<uint64_t>(hn::ReduceSum(Integers(), lanes.count))});
  }
  return total;
}

void summarize_block(const float* values, int64_t rows, int64_t stride, float floor, std::span<Summary> columns) {
  constexpr int64_t kRowsAtOnce = 4;
  const Vector floors = hn::Set(Floats(), floor);
  std::array<LaneSummaries, 1024 / kLanes> groups;
  const size_t width = columns.size();
  for (size_t column = 0; column < width; column += kLanes) groups[column / kLanes].clear();
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, rows);
    for (size_t column = 0; column < width; column += kLanes) {
      LaneSummaries lanes = groups[column / kLanes];
      for (int64_t row = first; row < last; ++row) {
        lanes.add(load(values + row * stride + column, width - column), floors);
      }
      groups[column / kLanes] = lanes;
    }
  }
  for (size_t column = 0; column < width; ++column) {
    const LaneSummaries& lanes = groups[column / kLanes];
    const size_t lane = column % kLanes;
    columns[column].add({hn::ExtractLane(lanes.min, lane), hn::ExtractLane(lanes.max, lane),
                         hn::ExtractLane(lanes.sum, lane), hn::ExtractLane(lanes.square_sum, lane),
                         static_cast<uint64_t>(hn::ExtractLane(lanes.count, lane))});
  }
}

void summarize_columns(const float* values, int64_t rows, int64_t stride, float floor, std::span<Summary> columns) {
  constexpr int64_t kRows = 256;
  constexpr size_t kColumns = 1024;
  for (int64_t row = 0; row < rows; row += kRows) {
    for (size_t column = 0; column < columns.size(); column += kColumns) {
      summarize_block(values + row * stride + column, std::min(kRows, rows - row), stride, floor,
                      columns.subspan(column, std::min(kColumns, columns.size() - column)));
    }
  }
}

void find_bins(std::span<const float> values, float floor, float scale, uint32_t* bins) {
  const Floats floats;
  const Integers integers;
  const Vector floors = hn::Set(floats, floor);
  const auto spare = hn::Iota(integers, Histogram::kBins);
  for (size_t i = 0; i < values.size(); i += kLanes) {
    const Vector loaded = load(&values[i], values.size() - i);
    const auto counts = hn::And(is_ordinary(loaded, floors), hn::Ne(loaded, hn::Zero(floats)));
    const Vector scaled = hn::IfThenElseZero(counts, hn::Mul(hn::Abs(loaded), hn::Set(floats, scale)));
    const auto even = hn::Add(hn::ConvertInRangeTo(integers, scaled),
                              hn::Set(integers, Histogram::kOctaveBins - Histogram::kBinsPerOctave));
    const auto code = hn::ShiftRight<23 - Histogram::kOctaveBits>(hn::BitCast(integers, scaled));
    const auto octave = hn::Max(hn::Sub(code, hn::Set(integers, Histogram::kFirstOctaveCode)), hn::Zero(integers));
    const auto index = hn::IfThenElse(hn::Lt(octave, hn::Set(integers, Histogram::kOctaveBins)), octave, even);
    const auto side =
        hn::And(hn::BroadcastSignBit(hn::BitCast(integers, loaded)), hn::Set(integers, Histogram::kBinsPerSign));
    hn::StoreU(hn::IfThenElse(hn::RebindMask(integers, counts), hn::Add(index, side), spare), integers,
               reinterpret_cast<int32_t*>(bins + i));
  }
}

uint32_t add_arrays(const uint32_t* terms, std::span<uint32_t> sums) {
  const hn::RebindToUnsigned<Floats> words;
  auto largest = hn::Zero(words);
  for (size_t i = 0; i < sums.size(); i += kLanes) {
    const auto sum = hn::Add(hn::LoadU(words, terms + i), hn::LoadU(words, &sums[i]));
    hn::StoreU(sum, words, &sums[i]);
    largest = hn::Max(largest, sum);
  }
  return hn::ReduceMax(words, largest);
}

}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {

HWY_EXPORT(summarize);
HWY_EXPORT(summarize_columns);
HWY_EXPORT(find_bins);
HWY_EXPORT(add_arrays);

Summary summarize(std::span<const float> values, float floor) { return HWY_DYNAMIC_DISPATCH(summarize)(values, floor); }

void summarize_columns(const float* values, int64_t rows, int64_t stride, float floor, std::span<Summary> columns) {
  HWY_DYNAMIC_DISPATCH(summarize_columns)(values, rows, stride, floor, columns);
}

void find_bins(std::span<const float> values, float floor, float scale, uint32_t* bins) {
  HWY_DYNAMIC_DISPATCH(find_bins)(values, floor, scale, bins);
}

uint32_t add_arrays(const uint32_t* terms, std::span<uint32_t> sums) {
  return HWY_DYNAMIC_DISPATCH(add_arrays)(terms, sums);
}

}  // namespace mpconvert
#endif
