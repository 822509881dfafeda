#include "runtime/live_values.h"

#include <algorithm>
#include <bit>

namespace mpconvert {

LiveValues::LiveValues(const ExecutionPlan& plan) {
  for (const Slot& slot : plan.slots) {
    if (slot.owner == &plan.blocks.front() && !slot.constant) values_.push_back(&slot);
  }
  const size_t leaves = std::bit_ceil(values_.size());
  latest_ends_.resize(2 * leaves);
  for (size_t index = 0; index < values_.size(); ++index) latest_ends_[leaves + index] = values_[index]->end;
  for (size_t branch = leaves; --branch > 0;)
    latest_ends_[branch] = std::max(latest_ends_[2 * branch], latest_ends_[2 * branch + 1]);
}

std::vector<const Slot*> LiveValues::at(size_t position) const {
  std::vector<const Slot*> live;
  collect(1, 0, latest_ends_.size() / 2, position, live);
  return live;
}

void LiveValues::collect(size_t branch, size_t first, size_t width, size_t position,
                         std::vector<const Slot*>& live) const {
  if (latest_ends_[branch] <= position || values_[first]->first > position) return;
  if (width == 1) return live.push_back(values_[first]);
  collect(2 * branch, first, width / 2, position, live);
  collect(2 * branch + 1, first + width / 2, width / 2, position, live);
}

}  // namespace mpconvert
