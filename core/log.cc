#include "core/log.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <mutex>

#include "core/text.h"
#include "core/warning_record.h"

namespace mpconvert {
namespace {

constexpr const char* kClearLine = "\r\033[K";
std::atomic<Verbosity> current_verbosity = Verbosity::normal;
std::mutex terminal_mutex;
std::vector<WarningRecord*> warning_records;

// The outermost Progress. A terminal gets a bar that is redrawn, and a log a line now and then.
const Progress* shown = nullptr;
double shown_since = 0;
bool is_terminal = false;
constexpr double kRedrawSeconds = 0.1, kLogLineSeconds = 30;
double logged_at = now_seconds();

std::string duration_text(double seconds) {
  const auto whole = static_cast<int64_t>(seconds + 0.5);
  return whole < 100 ? cat(whole, " s") : cat((whole + 30) / 60, " min");
}

void print_line(std::string_view prefix, std::string_view message) {
  const std::lock_guard lock(terminal_mutex);
  std::fputs(cat(shown && is_terminal ? kClearLine : "", prefix, printable(message), '\n').c_str(), stderr);
}

}  // namespace

void set_verbosity(Verbosity verbosity) { current_verbosity = verbosity; }

void log_warning(std::string_view message) {
  if (current_verbosity != Verbosity::quiet) print_line("warning: ", message);
  const std::lock_guard lock(terminal_mutex);
  for (WarningRecord* record : warning_records) record->warnings.emplace_back(message);
}

WarningRecord::WarningRecord() {
  const std::lock_guard lock(terminal_mutex);
  warning_records.push_back(this);
}

WarningRecord::~WarningRecord() {
  const std::lock_guard lock(terminal_mutex);
  std::erase(warning_records, this);
}

void log_detail(std::string_view message) {
  if (current_verbosity == Verbosity::verbose) print_line("", message);
}

Progress::Progress(std::string label, int64_t total) : label_(std::move(label)), total_(std::max<int64_t>(total, 1)) {
  const std::lock_guard lock(terminal_mutex);
  if (shown || current_verbosity == Verbosity::quiet) return;
  shown = this;
  shown_since = now_seconds();
  is_terminal = isatty(STDERR_FILENO);
}

Progress::~Progress() {
  const std::lock_guard lock(terminal_mutex);
  if (shown != this) return;
  shown = nullptr;
  if (is_terminal) std::fputs(kClearLine, stderr);
}

void Progress::advance() {
  constexpr int64_t kWidth = 24;
  const std::lock_guard lock(terminal_mutex);
  done_ = std::min(done_ + 1, total_);
  const double now = now_seconds(), elapsed = now - shown_since;
  if (shown != this || done_ == total_ ||
      (is_terminal ? now - drawn_at_ < kRedrawSeconds : now - logged_at < kLogLineSeconds))
    return;
  drawn_at_ = logged_at = now;
  const double left = elapsed * static_cast<double>(total_ - done_) / static_cast<double>(done_);
  const std::string count =
      cat(done_, '/', total_, elapsed > 1 && left >= 1 ? cat(", about ", duration_text(left), " left") : "");
  const int64_t filled = kWidth * done_ / total_;
  const std::string bar = std::string(filled, '#') + std::string(kWidth - filled, '.');
  const std::string label = printable(label_);
  std::fputs((is_terminal ? cat(kClearLine, label, " [", bar, "] ", count) : cat(label, ": ", count, '\n')).c_str(),
             stderr);
}

double now_seconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace mpconvert
