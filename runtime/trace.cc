#include "runtime/trace.h"

#include <atomic>
#include <cstdio>

#include "core/atomic_file.h"
#include "core/log.h"
#include "kernels/onednn.h"
#include "runtime/representation.h"

namespace mpconvert {
namespace {

// Chrome can't open a larger trace anyway.
constexpr size_t kMostProfileBytes = 200'000'000;

std::atomic<bool> printing = false, profiling = false;
std::mutex profile_mutex;
std::string profile_events;
double profile_start = 0;

// printable() has escaped the control characters and invalid UTF-8.
std::string json_text(std::string_view text) {
  std::string out = "\"";
  for (const char character : printable(text)) {
    if (character == '"' || character == '\\') out += '\\';
    out += character;
  }
  return out + '"';
}

std::string kernel_name(const Step& step) {
  const std::string primitive = take_primitive_name();
  const std::string own = step.context.reference ? "reference" : "native";
  if (!step.is_fused) return primitive.empty() ? own : primitive;
  return cat(primitive, primitive.empty() ? "" : " ", "fused ", step.fusion->operators);
}

}  // namespace

void set_tracing(bool enabled) { printing = enabled; }

bool is_tracing() { return printing || profiling; }

void start_profile() {
  const std::lock_guard lock(profile_mutex);
  profile_events.clear();
  profile_start = now_seconds();
  profiling = true;
}

void write_profile(const std::string& path) {
  const std::lock_guard lock(profile_mutex);
  profiling = false;
  if (profile_events.size() > kMostProfileBytes)
    log_warning(cat("the profile ends after ", byte_count(kMostProfileBytes)));
  write_file(path, cat("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n", profile_events, "\n]}\n"));
  profile_events = {};
}

void trace_step(const Step& step, const std::string& inputs, std::span<const Datum> outputs, double started) {
  const double microseconds = (now_seconds() - started) * 1e6;
  const Node& node = *step.node;
  const std::string results = describe_all(outputs), kernel = kernel_name(step);
  if (printing) {
    const std::string line =
        cat("trace: ", node, " (", inputs, ") -> (", results, ") ", kernel, ' ', fixed(microseconds / 1e3, 3), " ms\n");
    std::fputs(line.c_str(), stderr);
  }
  if (!profiling) return;
  static std::atomic<int> threads = 0;
  thread_local const int thread = threads++;
  const std::lock_guard lock(profile_mutex);
  if (profile_events.size() > kMostProfileBytes) return;
  profile_events +=
      cat(profile_events.empty() ? "" : ",\n", R"({"name":)", json_text(node.name), R"(,"cat":)",
          json_text(node.op_type), R"(,"ph":"X","pid":0,"tid":)", thread, R"(,"ts":)",
          fixed((started - profile_start) * 1e6, 1), R"(,"dur":)", fixed(microseconds, 1), R"(,"args":{"inputs":)",
          json_text(inputs), R"(,"outputs":)", json_text(results), R"(,"kernel":)", json_text(kernel), "}}");
}

}  // namespace mpconvert
