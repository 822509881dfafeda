#include "validation/budget.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "validation/metrics.h"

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
  // fp32 stands for rewrites that should change nothing but the order of sums. Types with no row need only stay finite.
  constexpr std::pair<DType, double> kMinSqnrDb[] = {
      {DType::fp32, 60}, {DType::fp16, 35}, {DType::bf16, 25}, {DType::int8, 20}, {DType::uint8, 20}};
  Budget budget;
  for (const auto& [dtype, db] : kMinSqnrDb) {
    if (dtype == narrowest) budget.all.min_sqnr_db = db;
  }
  return budget;
}

}  // namespace mpconvert
