// A histogram of magnitudes that needs no range in advance and merges exactly.
//
// All values are below 2^exponent. Each sign has even bins of 2^-13 of that bound, and near zero, where those would be
// coarser than 1/32 of a value, 32 bins to the octave. Every edge is also an edge at each smaller exponent, so raising
// the exponent only joins bins: the counts are those that the final exponent would have given from the start.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace mpconvert {

class Histogram {
 public:
  static constexpr int kEvenBits = 13, kOctaveBits = 5, kOctaves = 32;
  static constexpr int kLowestExponent = -100, kHighestExponent = 30;
  static constexpr int kBinsPerOctave = 1 << kOctaveBits, kOctaveBins = kOctaves * kBinsPerOctave;
  // Bins are numbered outward from zero: first those of positive values, then those of negative ones.
  static constexpr int kBinsPerSign = kOctaveBins + (1 << kEvenBits) - kBinsPerOctave, kBins = 2 * kBinsPerSign;
  // The top bits of the float at which bin 0 would start, in units of an even bin.
  static constexpr int kFirstOctaveCode = (127 + kOctaveBits - kOctaves) << kOctaveBits;

  struct Entry {
    uint32_t bin;
    uint64_t count;
  };

  int exponent() const { return exponent_; }
  // Does nothing if it is that high already.
  void raise_exponent(int exponent);
  // Counts the values that are above `floor`, below kMaskMagnitude and not zero, and returns how many there were.
  // `largest` is their greatest magnitude.
  uint64_t add(std::span<const float> values, float floor, float largest);
  void add(Entry entry);
  void merge(const Histogram& other);

  // The occupied bins, by rising number.
  std::vector<Entry> entries() const;
  // The magnitude at which a sign's bin starts; `index` may be kBinsPerSign.
  double edge(uint32_t index) const;

 private:
  void add_counts(const uint32_t* counts);
  void make_dense();

  int exponent_ = kLowestExponent;
  // A bin's count is the sum of three parts, which keeps small tensors small and large ones at four bytes a bin.
  std::vector<uint16_t> listed_;  // the bin of each value, until there are many
  std::vector<uint32_t> dense_;   // from then on; each below 2^31
  std::map<uint32_t, uint64_t> overflow_;
};

}  // namespace mpconvert
