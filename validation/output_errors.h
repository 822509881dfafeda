// Compares one output of one sample.
#pragma once

#include "kernels/datum.h"
#include "validation/confidence.h"
#include "validation/output_parts.h"
#include "validation/output_role.h"

namespace mpconvert {

struct ComparedPictures;
struct RankedRows;
struct RowPairs;
struct Stretch;

// How often each label met each of the original's answers.
struct LabelCounts {
  std::map<std::pair<int64_t, int64_t>, double> pairs;
  int64_t classes = 0;  // 0 if the output does not show it
};

struct OutputErrors {
  std::vector<ErrorSums> parts;  // one, unless the output is joined from several
  Power centred;                 // for logits: with each row's mean taken out of both
  Tally matched;                 // for identifiers and selections: the items that both models gave
  Tally kl, agreement;           // over rows of class scores
  Tally original_correct, correct;
  LabelCounts labels;
  std::vector<Tally> tallies;        // for each of the role's `tallied`
  bool is_blank = true;              // the original's is empty or zero
  bool is_void = false;              // an input, or the original's output, holds nothing finite
  size_t preparation = 0;            // as Dataset::preparation()
  std::string fault;                 // if the two could not be compared at all
  const Stretch* stretch = nullptr;  // as Dataset::stretch()
  bool is_refused = false;           // the original fails on this stretched sample, which so lies outside the domain

  std::shared_ptr<const RankedRows> ranked;            // if it ranks candidates
  std::shared_ptr<const ComparedPictures> detections;  // if it holds boxes, or their scores or classes

  // A negative label, such as the -100 of padding, stands for none.
  void add_label(int64_t label, int64_t expected_class, int64_t actual_class);
};

// All outputs of one sample, in the original's order.
using SampleErrors = std::vector<OutputErrors>;

struct ExpectedOutput {
  Datum datum;
  PartLayout layout;  // null for one part
};

// The samples' positions, by falling part of the noise on each output. `weights` has one for each output.
std::vector<size_t> order_by_noise(const std::vector<SampleErrors>& samples, const std::vector<double>& weights);

size_t byte_size(const Datum& datum);
// Undefined unless it is one tensor of numbers.
Tensor as_floats(const Datum& datum);

// What a comparison needs of the sample itself.
struct SampleFacts {
  std::vector<int64_t> labels;  // the true class of each row, or empty
  Feed integer_inputs;
  bool is_void = false;  // a float input holds nothing finite
  size_t preparation = 0;
  std::vector<uint64_t> queries;  // as in RowOrigin, for each row that was read from a file
};
SampleFacts sample_facts(const Feed& feed, std::vector<int64_t> labels);

// `pairs` is null unless its rows were paired.
OutputErrors compare_output(const OutputRole& role, size_t part_count, const ExpectedOutput& expected,
                            const Datum& actual, const SampleFacts& sample, const RowPairs* pairs = nullptr);

}  // namespace mpconvert
