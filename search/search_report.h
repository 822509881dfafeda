#pragma once

#include <cstdint>
#include <optional>

namespace mpconvert {

struct SearchReport {
  bool ran = false, timed_out = false;
  int64_t plans_tried = 0, nodes_raised = 0, repairs = 0, retries = 0;
  std::optional<double> first_sqnr_db;  // of the plan that it started from
};

}  // namespace mpconvert
