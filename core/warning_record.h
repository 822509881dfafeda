#pragma once

#include <string>
#include <vector>

namespace mpconvert {

// Keeps what log_warning() is given while it lives, so that a report can repeat it.
struct WarningRecord {
  WarningRecord();
  WarningRecord(const WarningRecord&) = delete;
  WarningRecord& operator=(const WarningRecord&) = delete;
  ~WarningRecord();

  std::vector<std::string> warnings;
};

}  // namespace mpconvert
