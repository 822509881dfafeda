#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/atomic_file.h"
#include "report/report.h"

namespace mpconvert {

// Sets whether the model, its statistics and its recipe are written, by the verdict and --on-miss.
void decide_on_writing(Report& report, bool would_replace_a_pass);

// The JSON report, page, JUnit file and recipe that report.options ask for, written to temporary files.
// Nothing is replaced before commit().
class StagedReports {
 public:
  explicit StagedReports(const Report& report);
  void commit();
  // The part of commit() that goes to standard output. It can block or fail, so it comes before any file is replaced.
  void print();

 private:
  std::vector<std::unique_ptr<AtomicFile>> files_;
  std::string standard_output_;
};

}  // namespace mpconvert
