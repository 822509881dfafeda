#include "search/culprits.h"

#include <algorithm>
#include <numeric>

namespace mpconvert {
namespace {

using Items = std::vector<size_t>;

Items joined(Items first, const Items& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// What must be added to `kept` from `open`, which together suffice.
Items bisect(const Items& kept, bool has_grown, const Items& open, FunctionRef<bool(const Items&)> suffices,
             int& trials) {
  if (trials <= 0) return open;
  if (has_grown && (--trials, suffices(kept))) return {};
  if (open.size() <= 1) return open;
  const auto middle = open.begin() + std::ssize(open) / 2;
  const Items first(open.begin(), middle);
  const Items of_second = bisect(joined(kept, first), true, {middle, open.end()}, suffices, trials);
  return joined(bisect(joined(kept, of_second), !of_second.empty(), first, suffices, trials), of_second);
}

}  // namespace

Items find_culprits(size_t count, FunctionRef<bool(const Items&)> suffices, int most_trials) {
  Items all(count);
  std::iota(all.begin(), all.end(), 0);
  return bisect({}, false, all, suffices, most_trials);
}

}  // namespace mpconvert
