#include "core/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>
#include <utility>

#include "core/compute_budget.h"
#include "core/stage.h"
#include "core/text.h"
#include "core/warning_record.h"

namespace mpconvert {
namespace {

constexpr const char* kClearLine = "\r\033[K";
constexpr double kRedrawSeconds = 0.1, kLogLineSeconds = 30;
std::atomic<Verbosity> current_verbosity = Verbosity::normal;

// All of these belong to the mutex.
std::mutex terminal_mutex;
std::vector<WarningRecord*> warning_records;
std::vector<std::string> stages;
double stage_since = 0, shown_since = 0, logged_at = now_seconds();
const Progress* shown = nullptr;  // the outermost
bool is_line_drawn = false;
std::jthread heartbeat;

std::string duration_text(double seconds) {
  const auto whole = std::lround(std::min(seconds, 1e9));
  return whole < 100 ? cat(whole, " s") : cat((whole + 30) / 60, " min");
}

// Of the whole run if that is known, and else of the step that is shown.
std::string time_left_text(double step_seconds) {
  const std::optional<double> whole = ComputeBudget::seconds_expected();
  const double left = whole.value_or(step_seconds);
  return left < 1 ? "" : cat(", about ", duration_text(left), whole ? " left" : " left in this step");
}

void clear_line() {
  if (std::exchange(is_line_drawn, false)) std::fputs(kClearLine, stderr);
}

// A terminal has one line that is redrawn. A log gets a line now and then.
void show_status(std::string_view label, std::string_view bar, std::string_view figures) {
  if (current_verbosity == Verbosity::quiet) return;
  const std::string place = printable(cat(join(stages, ": "), stages.empty() || label.empty() ? "" : ": ", label));
  if (winsize window{}; ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0) {
    // A line that wraps could not be cleared, so its start gives way.
    const std::string line = cat(place, bar, ' ', figures);
    const size_t room = window.ws_col > 1 ? window.ws_col - 1 : line.size();
    std::fputs(cat(kClearLine, printable(line.substr(line.size() - std::min(room, line.size())))).c_str(), stderr);
    is_line_drawn = true;
  } else if (now_seconds() - logged_at >= kLogLineSeconds) {
    logged_at = now_seconds();
    std::fputs(cat(place, ": ", figures, '\n').c_str(), stderr);
  }
}

void beat(const std::stop_token& stop) {
  std::condition_variable_any timer;
  std::unique_lock lock(terminal_mutex);
  while (!timer.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
    const bool is_overdue = !is_line_drawn && now_seconds() - logged_at > 2 * kLogLineSeconds;
    if (!shown || is_overdue)
      show_status("", "", cat(duration_text(now_seconds() - stage_since), " so far", time_left_text(0)));
  }
}

void print_line(std::string_view prefix, std::string_view message) {
  const std::lock_guard lock(terminal_mutex);
  clear_line();
  std::fputs(cat(prefix, printable(message), '\n').c_str(), stderr);
}

}  // namespace

void set_verbosity(Verbosity verbosity) { current_verbosity = verbosity; }

void log_warning(std::string_view message) {
  if (current_verbosity != Verbosity::quiet) print_line("warning: ", message);
  const std::lock_guard lock(terminal_mutex);
  for (WarningRecord* record : warning_records) record->warnings.emplace_back(message);
}

void log_detail(std::string_view message) {
  if (current_verbosity == Verbosity::verbose) print_line("", message);
}

WarningRecord::WarningRecord() {
  const std::lock_guard lock(terminal_mutex);
  warning_records.push_back(this);
}

WarningRecord::~WarningRecord() {
  const std::lock_guard lock(terminal_mutex);
  std::erase(warning_records, this);
}

Stage::Stage(std::string name) {
  const std::lock_guard lock(terminal_mutex);
  stages.push_back(std::move(name));
  stage_since = now_seconds();
  if (stages.size() == 1) heartbeat = std::jthread(beat);
}

Stage::~Stage() {
  std::jthread ending;  // joined once the mutex is free
  const std::lock_guard lock(terminal_mutex);
  stages.pop_back();
  clear_line();
  if (!stages.empty()) return;
  ending = std::move(heartbeat);
  ending.request_stop();
}

Progress::Progress(std::string label, int64_t total) : label_(std::move(label)), total_(std::max<int64_t>(total, 1)) {
  const std::lock_guard lock(terminal_mutex);
  if (shown) return;
  shown = this;
  shown_since = now_seconds();
}

Progress::~Progress() {
  const std::lock_guard lock(terminal_mutex);
  if (shown != this) return;
  shown = nullptr;
  clear_line();
}

void Progress::advance() {
  constexpr int64_t kWidth = 20;
  const std::lock_guard lock(terminal_mutex);
  done_ = std::min(done_ + 1, total_);
  const double now = now_seconds(), elapsed = now - shown_since;
  if (shown != this || now - drawn_at_ < kRedrawSeconds) return;
  drawn_at_ = now;
  const double left = elapsed * static_cast<double>(total_ - done_) / static_cast<double>(done_);
  const int64_t filled = kWidth * done_ / total_;
  show_status(label_, cat(" [", std::string(filled, '#'), std::string(kWidth - filled, '.'), ']'),
              cat(done_, '/', total_, time_left_text(elapsed > 1 ? left : 0)));
}

}  // namespace mpconvert
