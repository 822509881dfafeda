#include "core/deadline.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/log.h"

namespace mpconvert {
namespace {

std::atomic<double> deadline = INFINITY;

}  // namespace

TimeLimit::TimeLimit(std::optional<double> seconds) : outer_(deadline) {
  deadline = std::min(outer_, now_seconds() + seconds.value_or(INFINITY));
}

TimeLimit::~TimeLimit() { deadline = outer_; }

double seconds_left() { return deadline - now_seconds(); }

}  // namespace mpconvert
