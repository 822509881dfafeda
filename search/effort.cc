#include "search/effort.h"

#include <algorithm>
#include <cmath>

#include "core/deadline.h"
#include "core/log.h"

namespace mpconvert {
namespace {

// Seconds on two cores, which reach about 80 G multiply-adds and 10 GB a second. They need only be right to within a
// small factor.
constexpr double kPerMultiplyAdd = 1.2e-11, kPerActivation = 4e-10, kPerWeightByte = 1e-10;
constexpr double kPerNodeRun = 2e-6, kPerNodeRewrite = 4e-5;

}  // namespace

Effort::Effort(const SearchInput& input)
    : deadline_(now_seconds() + std::min(input.options.time_limit.value_or(INFINITY), seconds_left())),
      stage_deadline_(deadline_) {
  const ModelStatistics* statistics = input.context.statistics;
  for (const auto& [node, work] : input.multiply_adds) {
    sample_seconds_ += kPerMultiplyAdd * static_cast<double>(work);
  }
  for (const Value* value : input.prepared.graph->all_values()) {
    if (value->constant) {
      sample_seconds_ += kPerWeightByte * static_cast<double>(value->constant->byte_size());
    } else if (const TensorStatistics* seen = statistics ? statistics->find(value->name) : nullptr) {
      sample_seconds_ += kPerActivation * static_cast<double>(seen->largest_size());
    }
  }
  const auto nodes = static_cast<double>(input.prepared.graph->all_nodes().size() + 1);
  sample_seconds_ += kPerNodeRun * nodes;
  rewrite_seconds_ = kPerNodeRewrite * nodes;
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
