#pragma once

#include "search/search.h"

namespace mpconvert {

// How much running the search allows itself. It counts estimated seconds, so that it stops at the same point on every
// run; only --time-limit and --total-time look at the clock.
class Effort {
 public:
  explicit Effort(const SearchInput& input);

  // How many samples take about this long to run, within these bounds.
  size_t samples_for(double seconds, size_t least, size_t most) const;
  double seconds_for(size_t samples) const { return sample_seconds_ * static_cast<double>(samples); }
  // Counts one plan, run on this many samples.
  void spend(double samples);
  int64_t trials() const { return trials_; }
  // Starts a stage that may take this long, and at most this part of what is left of the time limit.
  void allow(double seconds, double part_of_limit);
  bool exhausted() const;
  // Whether the stage has had its part of the time limit.
  bool is_late() const;
  bool timed_out() const;
  // Whether the time limit has cut any stage short.
  bool was_hurried() const { return hurried_; }
  // Whether any stage has used up its estimated seconds.
  bool ran_out() const { return ran_out_; }

 private:
  double sample_seconds_ = 0, rewrite_seconds_ = 0;
  double spent_ = 0, allowed_ = 0;
  int64_t trials_ = 0;
  double deadline_, stage_deadline_;
  mutable bool hurried_ = false, ran_out_ = false;
};

}  // namespace mpconvert
