#include "report/report.h"

namespace mpconvert {

int Report::exit_code() const {
  if (options.stats_only) return 0;
  return validation.verdict == Verdict::fail ||
         (validation.verdict == Verdict::not_validated && (options.budget.stated() || spares_a_pass));
}

}  // namespace mpconvert
