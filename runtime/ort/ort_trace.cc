#include "runtime/ort/ort_trace.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace mpconvert {
namespace {

KernelTime describe_kernel(const std::string& name, const nlohmann::json& facts) {
  // [{"float": [1, 10]}]
  const std::string outputs = facts.value("output_type_shape", nlohmann::json()).dump();
  return {.name = name,
          .op_type = facts.value("op_name", ""),
          .is_on_cpu = facts.value("provider", "") == "CPUExecutionProvider",
          .gives_floats = outputs.find("float") != std::string::npos || outputs.find("double") != std::string::npos};
}

}  // namespace

std::vector<KernelTime> read_kernel_times(std::string_view trace) {
  constexpr std::string_view kSuffix = "_kernel_time";
  constexpr double kMicrosecond = 1e-6;
  std::vector<KernelTime> kernels;
  std::map<std::string, std::vector<double>> seconds;  // by name, for each run; a loop's body runs many times in one
  size_t run = 0;
  // The runtime writes one event to a line, and does not escape names, so a line that is no JSON is passed over.
  for (size_t start = 0, end = 0; (start = trace.find('{', end)) != std::string_view::npos;) {
    end = trace.find('\n', start);
    const std::string_view line = trace.substr(start, end - start);
    const auto event = nlohmann::json::parse(line.substr(0, line.rfind('}') + 1), nullptr, /*allow_exceptions=*/false);
    std::string name = event.is_object() ? event.value("name", "") : "";
    run += name == "model_run";
    if (!name.ends_with(kSuffix)) continue;
    name.resize(name.size() - kSuffix.size());
    std::vector<double>& own = seconds[name];
    if (own.empty()) kernels.push_back(describe_kernel(name, event.at("args")));
    own.resize(run + 1);
    own[run] += kMicrosecond * event.value("dur", 0.0);
  }
  for (KernelTime& kernel : kernels) {
    std::vector<double>& own = seconds[kernel.name];
    std::ranges::sort(own);
    kernel.seconds = own[(own.size() - 1) / 2];
  }
  return kernels;
}

}  // namespace mpconvert
