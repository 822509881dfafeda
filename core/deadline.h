// The limit on a whole run. Optional work asks how much time is left, and gives way.
#pragma once

#include <optional>

namespace mpconvert {

// For as long as this lives, the deadline is at most `seconds` from now. Limits nest, on one thread.
class TimeLimit {
 public:
  explicit TimeLimit(std::optional<double> seconds);
  TimeLimit(const TimeLimit&) = delete;
  TimeLimit& operator=(const TimeLimit&) = delete;
  ~TimeLimit();

 private:
  double outer_;
};

// From any thread. Infinite if there is no limit, and negative past it.
double seconds_left();

}  // namespace mpconvert
