// Runs plans on the search samples, and compares them with the original.
#pragma once

#include <set>

#include "search/search.h"

namespace mpconvert {

struct Evaluation {
  std::vector<SampleErrors> errors;  // for each of the checker's samples, or only for those that are the user's
  Validation validation;
};

class Checker {
 public:
  // `input` must outlive this.
  explicit Checker(const SearchInput& input);

  // On the first few samples, which the next check, of the same plan, then need not run.
  Validation glance(const Plan& plan);
  // The ends of the domain run only for a plan that meets the target on the user's samples. A costly end that then
  // does no worse than those is left to the verdict from there on.
  Evaluation check(const Plan& plan);

  const Reference& reference() const { return reference_; }
  // As many of the reference's as the compute budget affords: the user's, and then the stretched ones.
  const std::vector<size_t>& samples() const { return samples_; }
  size_t own_samples() const { return own_count_; }
  double work_of_sample() const { return work_of_sample_; }
  int64_t checks() const { return checks_; }

 private:
  void run(const Plan& plan, const std::vector<size_t>& positions);
  Evaluation evaluate(const Plan& plan, size_t count);
  void drop_easy_ends(const Validation& validation);

  const SearchInput& input_;
  Reference reference_;
  double work_of_sample_;
  std::vector<size_t> samples_;
  std::vector<SampleErrors> errors_;  // empty for a sample that has not run
  size_t own_count_;
  std::set<std::string> binding_;  // the ends that have done worse
  int64_t checks_ = 0;
};

}  // namespace mpconvert
