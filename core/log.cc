#include "core/log.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <mutex>

#include "core/text.h"

namespace mpconvert {
namespace {

constexpr const char* kClearLine = "\r\033[K";
std::atomic<Verbosity> current_verbosity = Verbosity::normal;
std::mutex terminal_mutex;
const Progress* shown_bar = nullptr;

void print_line(std::string_view prefix, std::string_view message) {
  const std::lock_guard lock(terminal_mutex);
  std::fputs(cat(shown_bar ? kClearLine : "", prefix, printable(message), '\n').c_str(), stderr);
}

}  // namespace

void set_verbosity(Verbosity verbosity) { current_verbosity = verbosity; }

void log_warning(std::string_view message) {
  if (current_verbosity != Verbosity::quiet) print_line("warning: ", message);
}

void log_detail(std::string_view message) {
  if (current_verbosity == Verbosity::verbose) print_line("", message);
}

Progress::Progress(std::string label, int64_t total) : label_(std::move(label)), total_(std::max<int64_t>(total, 1)) {
  const std::lock_guard lock(terminal_mutex);
  if (!shown_bar && current_verbosity != Verbosity::quiet && isatty(STDERR_FILENO)) shown_bar = this;
}

Progress::~Progress() {
  const std::lock_guard lock(terminal_mutex);
  if (shown_bar != this) return;
  shown_bar = nullptr;
  std::fputs(kClearLine, stderr);
}

void Progress::advance() {
  constexpr int64_t kWidth = 30;
  const std::lock_guard lock(terminal_mutex);
  done_ = std::min(done_ + 1, total_);
  if (shown_bar != this || now_seconds() - drawn_at_ < 0.1) return;
  drawn_at_ = now_seconds();
  const int64_t filled = kWidth * done_ / total_;
  const std::string bar = std::string(filled, '#') + std::string(kWidth - filled, '.');
  std::fputs(cat(kClearLine, label_, " [", bar, "] ", done_, '/', total_).c_str(), stderr);
}

double now_seconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace mpconvert
