#include "validation/results.h"

#include <algorithm>

namespace mpconvert {

std::optional<double> Validation::min_sqnr_db() const {
  std::optional<double> worst;
  for (const OutputResult& output : outputs) {
    if (output.standing != Standing::ignored) worst = std::min(worst.value_or(kSqnrLimitDb), output.error.sqnr_db);
  }
  return worst;
}

bool Validation::misses(const std::string& output) const {
  return std::ranges::any_of(checks, [&](const Check& check) { return check.output == output && !check.passed; });
}

bool Validation::limits(const std::string& output) const {
  return std::ranges::any_of(checks, [&](const Check& check) {
    return check.output == output && check.metric != "finite" &&
           (check.limit > 0 || !check.metric.ends_with("sqnr_db"));
  });
}

void Validation::fail(const std::string& why) {
  if (verdict != Verdict::fail) reason = why;
  verdict = Verdict::fail;
}

}  // namespace mpconvert
