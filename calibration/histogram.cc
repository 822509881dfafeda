#include "calibration/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <mutex>
#include <utility>

#include "calibration/scan.h"
#include "core/parallel.h"

namespace mpconvert {
namespace {

constexpr size_t kMostListed = 4096;
constexpr uint32_t kDenseLimit = 1U << 31;

// `scaled` is a magnitude in units of an even bin. find_bins() does the same on vectors.
uint32_t index_of(float scaled) {
  if (scaled >= Histogram::kBinsPerOctave) {
    return static_cast<uint32_t>(scaled) + Histogram::kOctaveBins - Histogram::kBinsPerOctave;
  }
  return std::max((std::bit_cast<int32_t>(scaled) >> (23 - Histogram::kOctaveBits)) - Histogram::kFirstOctaveCode, 0);
}

float scaled_edge(uint32_t index) {
  if (index >= Histogram::kOctaveBins) {
    return static_cast<float>(index - Histogram::kOctaveBins + Histogram::kBinsPerOctave);
  }
  return index == 0 ? 0 : std::bit_cast<float>((index + Histogram::kFirstOctaveCode) << (23 - Histogram::kOctaveBits));
}

// The bin that holds `bin` once all edges are multiplied by 1 / `shrink`.
uint32_t joined_bin(uint32_t bin, float shrink) {
  const uint32_t index = bin % Histogram::kBinsPerSign;
  return bin - index + index_of(scaled_edge(index) * shrink);
}

// Calls visit(bin) for each value; one that does not count gets a bin from kBins on.
template <class Visitor>
void visit_bins(std::span<const float> values, float floor, float scale, const Visitor& visit) {
  constexpr size_t kBlock = 512;
  alignas(64) std::array<uint32_t, kBlock + kSpareBins> bins;
  for (size_t start = 0; start < values.size(); start += kBlock) {
    const size_t count = std::min(kBlock, values.size() - start);
    find_bins(values.subspan(start, count), floor, scale, bins.data());
#pragma GCC unroll 8
    for (size_t i = 0; i < count; ++i) visit(bins[i]);
  }
}

}  // namespace

void Histogram::raise_exponent(int exponent) {
  if (exponent <= exponent_) return;
  Histogram raised;
  raised.exponent_ = exponent;
  raised.merge(*this);
  *this = std::move(raised);
}

uint64_t Histogram::add(std::span<const float> values, float floor, float largest) {
  if (largest == 0) return 0;
  raise_exponent(std::ilogb(largest) + 1);
  const float scale = std::ldexp(1.0F, kEvenBits - exponent_);
  uint64_t left_out = 0;
  if (values.size() <= kMostListed) {
    visit_bins(values, floor, scale, [&](uint32_t bin) { bin < kBins ? add({bin, 1}) : void(++left_out); });
    return values.size() - left_out;
  }
  make_dense();
  std::mutex mutex;
  parallel_for(static_cast<int64_t>(values.size()), 1 << 14, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += kDenseLimit) {
      alignas(64) std::array<uint32_t, kBins + kSpareBins> counts{};
      visit_bins(values.subspan(begin, std::min<int64_t>(end - begin, kDenseLimit)), floor, scale,
                 [&counts](uint32_t bin) { ++counts[bin]; });
      const std::lock_guard lock(mutex);
      add_counts(counts.data());
      for (size_t spare = kBins; spare < counts.size(); ++spare) left_out += counts[spare];
    }
  });
  return values.size() - left_out;
}

void Histogram::add(Entry entry) {
  if (dense_.empty() && entry.count <= kMostListed - listed_.size()) {
    listed_.insert(listed_.end(), entry.count, static_cast<uint16_t>(entry.bin));
    return;
  }
  make_dense();
  if (entry.count < kDenseLimit - dense_[entry.bin]) {
    dense_[entry.bin] += entry.count;
  } else {
    overflow_[entry.bin] += entry.count + std::exchange(dense_[entry.bin], 0);
  }
}

void Histogram::add_counts(const uint32_t* counts) {
  if (add_arrays(counts, dense_) < kDenseLimit) return;
  for (uint32_t bin = 0; bin < kBins; ++bin) {
    if (dense_[bin] >= kDenseLimit) overflow_[bin] += std::exchange(dense_[bin], 0);
  }
}

void Histogram::make_dense() {
  if (!dense_.empty()) return;
  dense_.resize(kBins);
  for (const uint16_t bin : std::exchange(listed_, {})) ++dense_[bin];
}

void Histogram::merge(const Histogram& other) {
  raise_exponent(other.exponent_);
  const float shrink = std::ldexp(1.0F, other.exponent_ - exponent_);
  for (const Entry& entry : other.entries()) add({joined_bin(entry.bin, shrink), entry.count});
}

std::vector<Histogram::Entry> Histogram::entries() const {
  std::vector<Entry> entries;
  std::vector<uint16_t> sorted = listed_;
  std::sort(sorted.begin(), sorted.end());
  for (const uint16_t bin : sorted) {
    if (entries.empty() || entries.back().bin != bin) entries.push_back({bin, 0});
    ++entries.back().count;
  }
  auto overflow = overflow_.begin();
  for (uint32_t bin = 0; bin < dense_.size(); ++bin) {
    uint64_t count = dense_[bin];
    if (overflow != overflow_.end() && overflow->first == bin) count += overflow++->second;
    if (count > 0) entries.push_back({bin, count});
  }
  return entries;
}

double Histogram::edge(uint32_t index) const {
  return scaled_edge(index) * std::bit_cast<double>(static_cast<uint64_t>(1023 + exponent_ - kEvenBits) << 52);
}

}  // namespace mpconvert
