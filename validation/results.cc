#include "validation/results.h"

#include <algorithm>

namespace mpconvert {

std::optional<double> Validation::min_sqnr_db() const {
  std::optional<double> worst;
  for (const OutputResult& output : outputs) worst = std::min(worst.value_or(kSqnrLimitDb), output.error.sqnr_db);
  return worst;
}

}  // namespace mpconvert
