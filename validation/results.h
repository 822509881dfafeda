// What a comparison of two models measured.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mpconvert {

// SQNRs are kept within ± this, so that exact and ruined results are still numbers in JSON.
inline constexpr double kSqnrLimitDb = 200;

struct ErrorFigures {
  double sqnr_db = kSqnrLimitDb, max_abs_error = 0, cosine = 1;
  uint64_t non_finite = 0;  // where the original is finite
  uint64_t original_non_finite = 0;
};

struct Interval {
  double low, high;
};

struct PartResult {
  std::string name;
  ErrorFigures error;
};

struct OutputResult {
  std::string name;
  ErrorFigures error;                                                // sqnr_db is the worst part's
  std::vector<PartResult> parts;                                     // if it is joined from parts
  std::optional<Interval> sqnr_interval;                             // 95% confidence, over samples
  std::optional<double> kl, agreement, original_accuracy, accuracy;  // fractions, but for kl
  std::string note;                                                  // how it was compared, if not element by element
};

struct LayerResult {
  std::string node, op_type, value;
  ErrorFigures error;
};

// One limit on one output.
struct Check {
  std::string output;
  std::string metric;  // finite, or a member of Limits
  double limit = 0, measured = 0;
  std::optional<Interval> interval;
  bool passed = false;
};

enum class Verdict : uint8_t { pass, fail, not_validated };

struct Validation {
  Verdict verdict = Verdict::not_validated;
  std::string reason;  // why it failed, or was not validated
  std::vector<OutputResult> outputs;
  std::vector<Check> checks;
  std::vector<LayerResult> layers;    // in running order
  std::vector<size_t> worst_samples;  // a few, in rising order
  size_t sample_count = 0, layer_sample_count = 0;

  // The worst output's; absent if nothing was compared.
  std::optional<double> min_sqnr_db() const;
};

}  // namespace mpconvert
