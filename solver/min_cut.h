#pragma once

#include <cstddef>
#include <vector>

namespace mpconvert {

// Paid if exactly one of the two items is chosen.
struct CutEdge {
  size_t first, second;
  double cost;
};

// The items whose gains, which may be negative, less the edges around them, sum to the most. It is the smallest such
// set, found as a minimum cut.
std::vector<bool> best_region(const std::vector<double>& gains, const std::vector<CutEdge>& edges);

}  // namespace mpconvert
