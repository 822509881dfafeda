#include "core/work_cuts.h"

#include <algorithm>
#include <mutex>

#include "core/compute_budget.h"

namespace mpconvert {

size_t WorkCuts::samples(Cut cut, size_t wanted, FunctionRef<size_t()> in_time) {
  if (const size_t count = replays_ || !ComputeBudget::has_deadline() ? wanted : in_time(); count < wanted)
    taken_[cut] = count;
  return std::min(std::max<size_t>(allowed(cut, wanted), 1), wanted);
}

bool WorkCuts::allows(Cut cut, size_t step) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!replays_ && ComputeBudget::is_out_of_time()) taken_.emplace(cut, step);
  return allowed(cut, step + 1) > step;
}

size_t WorkCuts::allowed(Cut cut, size_t steps) const {
  const auto found = taken_.find(cut);
  return found == taken_.end() ? steps : std::min(found->second, steps);
}

}  // namespace mpconvert
