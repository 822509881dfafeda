#include "search/effort.h"

#include <algorithm>
#include <cmath>

#include "calibration/work.h"
#include "core/compute_budget.h"
#include "core/log.h"

namespace mpconvert {
namespace {

constexpr double kSecondsPerMultiplyAdd = 1.2e-11;

}  // namespace

Effort::Effort(const SearchInput& input)
    : deadline_(now_seconds() + std::min(input.options.time_limit.value_or(INFINITY), ComputeBudget::seconds_left())),
      stage_deadline_(deadline_) {
  sample_seconds_ = kSecondsPerMultiplyAdd * work_of_run(input.prepared, input.multiply_adds, input.context.statistics);
  rewrite_seconds_ = kSecondsPerMultiplyAdd * work_of_rewrite(input.prepared);
}

size_t Effort::samples_for(double seconds, size_t least, size_t most) const {
  return std::clamp(static_cast<size_t>(seconds / sample_seconds_), least, most);
}

void Effort::spend(double samples) {
  ++trials_;
  spent_ += rewrite_seconds_ + sample_seconds_ * samples;
}

void Effort::allow(double seconds, double part_of_limit) {
  allowed_ = spent_ + seconds;
  stage_deadline_ = now_seconds() + part_of_limit * (deadline_ - now_seconds());
}

bool Effort::exhausted() const {
  if (spent_ >= allowed_) return ran_out_ = true;
  return is_late();
}

bool Effort::is_late() const {
  const bool late = now_seconds() >= stage_deadline_;
  hurried_ |= late;
  return late;
}

bool Effort::timed_out() const {
  const bool late = now_seconds() >= deadline_;
  hurried_ |= late;
  return late;
}

}  // namespace mpconvert
