#include "validation/budget.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "validation/metrics.h"

#include "core/number_format.h"
#include "data/signature.h"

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

const Limits& Budget::fallback_of(const std::string& output) const {
  const auto own = fallback_outputs.find(output);
  return own == fallback_outputs.end() ? fallback : own->second;
}

Budget complete_budget(Budget stated, const Budget& by_default) {
  const bool is_stated = stated.stated();
  if (!is_stated) stated.all = by_default.all;
  stated.fallback = is_stated && by_default.all.any() ? by_default.all : by_default.fallback;
  (is_stated ? stated.fallback_outputs : stated.outputs) = by_default.outputs;
  return stated;
}

Budget default_budget(DType narrowest, const Signature& signature) {
  // Plain 4-bit rounding gives small language models 0.1 to 0.4, and a ruined one has several nats.
  constexpr double kMostKl = 0.5;
  const Limits by_type{.min_sqnr_db = format_of(narrowest).default_sqnr_db};
  const std::string& logits = signature.decoder.logits;
  if (logits.empty()) return {by_type};
  if (info(narrowest).bits >= 8) return {by_type, {{logits, {.min_sqnr_db = by_type.min_sqnr_db, .max_kl = kMostKl}}}};
  // With 4 bits, the logits and the values before them may be far off in dB and predict the same.
  return {.outputs = {{logits, {.max_kl = kMostKl}}}, .fallback = by_type};
}

}  // namespace mpconvert
