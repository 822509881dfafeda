#include "validation/budget.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "validation/metrics.h"

#include "core/number_format.h"

namespace mpconvert {

bool Limits::any() const {
  return std::ranges::any_of(limitable_metrics(),
                             [&](const Metric* metric) { return (this->*metric->limit).has_value(); });
}

bool Budget::ignores(const std::string& output) const {
  return std::ranges::any_of(ignored,
                             [&](const std::string& glob) { return glob == output || matches_glob(glob, output); });
}

const Limits& Budget::limits_of(const std::string& output) const {
  const auto own = outputs.find(output);
  return own == outputs.end() ? all : own->second;
}

Budget complete_budget(Budget stated, const Budget& by_default) {
  (stated.stated() ? stated.fallback : stated.all) = by_default.all;
  return stated;
}

Budget default_budget(DType narrowest) {
  Budget budget;
  if (const NumberFormat* format = find_format(narrowest)) budget.all.min_sqnr_db = format->default_sqnr_db;
  return budget;
}

}  // namespace mpconvert
