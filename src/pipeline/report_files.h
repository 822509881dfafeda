#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/atomic_file.h"
#include "pipeline/report.h"

namespace mpconvert {

// The JSON report, page, JUnit file and recipe that report.options ask for, written to temporary files.
// Nothing is replaced or printed before commit().
class StagedReports {
 public:
  explicit StagedReports(const Report& report);
  void commit();

 private:
  std::vector<std::unique_ptr<AtomicFile>> files_;
  std::string standard_output_;
};

}  // namespace mpconvert
