// Metrics that compare an output element by element.
#pragma once

#include "validation/metrics.h"

namespace mpconvert {

inline std::optional<Measured> measure_sqnr(const Metric&, const OutputSamples&, const OutputResult& result) {
  return Measured{result.error.sqnr_db, result.sqnr_interval};
}

inline std::optional<Measured> measure_largest_error(const Metric&, const OutputSamples& output,
                                                     const OutputResult& result) {
  if (output.role.kind == OutputRole::Kind::identifiers) return std::nullopt;
  return Measured{result.error.max_abs_error};
}

}  // namespace mpconvert
