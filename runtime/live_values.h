#pragma once

#include "runtime/program.h"

namespace mpconvert {

// Finds the main graph's values that are live at a position, in time that follows their number, not the graph's size.
class LiveValues {
 public:
  explicit LiveValues(const ExecutionPlan& plan);
  // In order of definition, without constants.
  std::vector<const Slot*> at(size_t position) const;

 private:
  void collect(size_t branch, size_t first, size_t width, size_t position, std::vector<const Slot*>& live) const;

  std::vector<const Slot*> values_;  // in order of definition
  std::vector<size_t> latest_ends_;  // a binary tree over them, from index 1
};

}  // namespace mpconvert
