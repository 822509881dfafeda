// How many seconds a child's answer may take before it counts as a hang.
#pragma once

#include <optional>

namespace mpconvert {

// --command-timeout and --total-time, for the whole process.
void set_patience(std::optional<double> command_timeout, std::optional<double> total_time);

// For work whose pace is unknown, such as a first load that builds a TensorRT engine.
inline constexpr double kLongestPatience = 3600;
// `usual`, or less if the whole run must be shorter than that.
double patience_without_pace(double usual = kLongestPatience);
// For work like that which took `pace` seconds on the original.
double patience_at_pace(double pace);
// For Python and a metric command: `usual`, unless the user has stated another.
double command_patience(double usual);

}  // namespace mpconvert
