#include "core/patience.h"

#include <algorithm>

namespace mpconvert {
namespace {

// The first allows for a busy machine. ONNX Runtime's slowest fallback kernels take about 30 times as long as its fp32
// ones.
constexpr double kLeastPatience = 30, kPatienceFactor = 100;

std::optional<double> stated_command_timeout, stated_total_time;

}  // namespace

void set_patience(std::optional<double> command_timeout, std::optional<double> total_time) {
  stated_command_timeout = command_timeout;
  stated_total_time = total_time;
}

double patience_without_pace(double usual) {
  return std::min(usual, kLeastPatience + stated_total_time.value_or(usual));
}

double patience_at_pace(double pace) { return kLeastPatience + kPatienceFactor * pace; }

double command_patience(double usual) { return stated_command_timeout.value_or(usual); }

}  // namespace mpconvert
