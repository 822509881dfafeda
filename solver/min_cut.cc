#include "solver/min_cut.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace mpconvert {

// Edmonds and Karp's maximum flow, from the items that gain to those that lose.
std::vector<bool> best_region(const std::vector<double>& gains, const std::vector<CutEdge>& edges) {
  const size_t source = gains.size(), sink = source + 1, unreached = sink + 1;
  std::vector<std::map<size_t, double>> capacity(sink + 1);
  for (size_t item = 0; item < source; ++item)
    (gains[item] > 0 ? capacity[source][item] : capacity[item][sink]) = std::abs(gains[item]);
  for (const CutEdge& edge : edges) {
    capacity[edge.first][edge.second] += edge.cost;
    capacity[edge.second][edge.first] += edge.cost;
  }
  while (true) {
    std::vector<size_t> before(sink + 1, unreached), open{source};
    before[source] = source;
    for (size_t at = 0; at < open.size() && before[sink] == unreached; ++at) {
      for (const auto& [next, left] : capacity[open[at]]) {
        if (left > 0 && before[next] == unreached) before[next] = open[at], open.push_back(next);
      }
    }
    if (before[sink] == unreached) {
      std::vector<bool> chosen(source);
      for (size_t item = 0; item < source; ++item) chosen[item] = before[item] != unreached;
      return chosen;
    }
    double flow = INFINITY;
    for (size_t at = sink; at != source; at = before[at]) flow = std::min(flow, capacity[before[at]][at]);
    for (size_t at = sink; at != source; at = before[at])
      capacity[before[at]][at] -= flow, capacity[at][before[at]] += flow;
  }
}

}  // namespace mpconvert
