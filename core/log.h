// Warnings and progress, on standard error. Safe to call from any thread.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/clock.h"

namespace mpconvert {

enum class Verbosity : uint8_t { quiet, normal, verbose };

void set_verbosity(Verbosity verbosity);
void log_warning(std::string_view message);  // unless quiet
void log_detail(std::string_view message);   // only if verbose

// A progress bar for as long as it lives, if standard error is a terminal. Only the outermost one is drawn.
class Progress {
 public:
  Progress(std::string label, int64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();
  void advance();

 private:
  std::string label_;
  int64_t total_, done_ = 0;
  double drawn_at_ = 0;
};

}  // namespace mpconvert
