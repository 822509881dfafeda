// Samples with hashes of their contents, so that copies and independence are matters of sets, whatever the files are
// called and however their rows are batched.
#pragma once

#include <set>

#include "data/dataset.h"
#include "data/model_inputs.h"

namespace mpconvert {

// A hash for each row of a batch. Statistics files hold these, so they must stay the same in every release.
using ContentHashes = std::set<uint64_t>;

class SampleSet {
 public:
  enum class Content : uint8_t {
    usable,
    zeros,       // in every input that carries data
    not_finite,  // a float input holds nothing finite
  };

  SampleSet() = default;
  // Loads each sample once.
  SampleSet(DatasetPtr samples, const std::vector<ModelInput>& inputs);

  size_t size() const { return members_.size(); }
  // In their first order.
  DatasetPtr dataset() const;
  ContentHashes hashes() const;

  // Without those that repeat an earlier one's contents and labels.
  SampleSet distinct() const;
  SampleSet holding(Content content) const;
  // Those of which most rows are not among `seen`. Single rows repeat by chance, as padding does.
  SampleSet unseen(const ContentHashes& seen) const;
  // About `count` of them, spread by `seed`, and the others. The rows of a query stay together.
  std::pair<SampleSet, SampleSet> split(size_t count, uint64_t seed) const;
  // Both must come from one set.
  SampleSet with(const SampleSet& others) const;

 private:
  struct Member {
    size_t index;
    Content content;
    std::vector<uint64_t> rows;
  };
  template <class Keep>
  SampleSet filtered(Keep keep) const;

  DatasetPtr samples_;
  std::vector<Member> members_;
};

// A lone infinity is a threshold or a bound. `floats` is fp32.
bool holds_nothing_finite(const Tensor& floats);

}  // namespace mpconvert
