#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/dtype.h"

namespace mpconvert {

struct Limits {
  std::optional<double> min_sqnr_db, max_abs_error, max_kl, min_agreement, max_accuracy_drop;

  bool any() const { return min_sqnr_db || max_abs_error || max_kl || min_agreement || max_accuracy_drop; }
};

// Whatever the limits, an output that is non-finite where the original's is finite misses.
struct Budget {
  Limits all;                             // for every output that they make sense for
  std::map<std::string, Limits> outputs;  // by name; these replace `all`

  bool stated() const { return all.any() || !outputs.empty(); }
};

// For the narrowest type that a model uses.
Budget default_budget(DType narrowest);

}  // namespace mpconvert
