// What each choice at each site of a model costs. The costs of a plan's choices add up.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace mpconvert {

struct Cost {
  // By channel, such as an output or one of its parts, as a multiple of that channel's limit. Others are 0.
  std::vector<std::pair<size_t, double>> errors;
  double coverage = 0;  // the part of the multiply-adds that it leaves unconverted
  double bytes = 0, seconds = 0;
  double loaded_bytes = 0;  // in the runtime's memory
  double changes = 0;       // steps away from what the user asked for
  bool in_integers = false;

  // Null if it has none on that channel.
  double* error_on(size_t channel) {
    const auto found = std::ranges::find(errors, channel, &std::pair<size_t, double>::first);
    return found == errors.end() ? nullptr : &found->second;
  }
};

// Paid if exactly one of two sites is in integers: values are converted between them.
struct Border {
  size_t first, second;
  Cost cost;
};

struct CostTable {
  size_t channels = 0;
  std::vector<std::vector<Cost>> sites;  // each with at least one config
  std::vector<Border> borders;
  Cost fixed;  // whatever is chosen
};

// The index of a config for each site.
using Assignment = std::vector<size_t>;

}  // namespace mpconvert
