#include "search/loads.h"

#include <algorithm>
#include <cmath>

namespace mpconvert {
namespace {

// The aim's height above the budget. Without a confidence interval, it is the usual one.
constexpr double kLeastMarginDb = 0.1, kUsualMarginDb = 1, kMostMarginDb = 2;
// A count of flipped decisions says little about how much less noise would mend it, so it asks for this at most.
constexpr double kMostFlipLoad = 3;

double power_of(double db) { return std::pow(10, db / 10); }

double ratio(double measured, double allowed) { return measured <= 0 ? 0 : measured / std::max(allowed, 1e-30); }

double load_of(const Check& check) {
  if (check.metric == "min_sqnr_db") return power_of(check.limit - check.measured);
  if (check.metric == "max_kl") return ratio(check.measured, check.limit);
  if (check.metric == "max_abs_error") return std::pow(ratio(check.measured, check.limit), 2);
  const double flips =
      check.metric == "min_agreement" ? ratio(1 - check.measured, 1 - check.limit) : ratio(check.measured, check.limit);
  return std::clamp(flips * flips, check.passed ? 0 : 1.1, kMostFlipLoad);
}

double margin_db(const Check& check) {
  double db = kUsualMarginDb;
  if (check.interval && check.metric == "min_sqnr_db") db = check.measured - check.interval->low;
  if (check.interval && check.metric == "max_kl" && check.measured > 0) {
    db = 10 * std::log10(check.interval->high / check.measured);
  }
  return std::clamp(db, kLeastMarginDb, kMostMarginDb);
}

bool is_ruined(const Validation& validation, const OutputResult& output) {
  return validation.verdict == Verdict::fail && output.error.sqnr_db <= -kSqnrLimitDb;
}

double load_of(const Validation& validation, const OutputResult& output, bool with_margin) {
  if (is_ruined(validation, output)) return power_of(kSqnrLimitDb);
  double load = 0;
  for (const Check& check : validation.checks) {
    if (check.output != output.name) continue;
    load = std::max(load, load_of(check) * (with_margin ? power_of(margin_db(check)) : 1));
  }
  return std::min(load, power_of(kSqnrLimitDb));
}

}  // namespace

Channels::Channels(const Validation& validation) {
  for (size_t output = 0; output < validation.outputs.size(); ++output) {
    channels_.emplace_back(output, "");
    for (const PartResult& part : validation.outputs[output].parts) channels_.emplace_back(output, part.name);
  }
}

PerChannel Channels::noise(const Validation& validation) const {
  PerChannel noise;
  for (const auto& [index, name] : channels_) {
    const OutputResult& output = validation.outputs[index];
    // An output's own channel holds only what none of its parts' does.
    double db = name.empty() ? output.error.sqnr_db : kSqnrLimitDb;
    for (const PartResult& part : output.parts) {
      if (part.name == name) db = part.error.sqnr_db;
      const bool has_channel =
          std::find(channels_.begin(), channels_.end(), std::pair(index, part.name)) != channels_.end();
      if (name.empty() && has_channel && part.error.sqnr_db <= output.error.sqnr_db) db = kSqnrLimitDb;
    }
    noise.push_back(db >= kSqnrLimitDb ? 0 : power_of(-db));
  }
  return noise;
}

PerChannel Channels::loads(const Validation& validation, const std::map<size_t, double>& least_sqnr_db) const {
  PerChannel loads = noise(validation);
  for (size_t channel = 0; channel < size(); ++channel) {
    const size_t index = output_of(channel);
    const OutputResult& output = validation.outputs[index];
    double load = load_of(validation, output, true);
    if (least_sqnr_db.contains(index)) load = std::max(load, power_of(least_sqnr_db.at(index) - output.error.sqnr_db));
    loads[channel] *= load * power_of(output.error.sqnr_db);
  }
  return loads;
}

double output_load(const Validation& validation, size_t output) {
  return load_of(validation, validation.outputs[output], false);
}

bool is_ruined(const Validation& validation) {
  return std::any_of(validation.outputs.begin(), validation.outputs.end(),
                     [&](const OutputResult& output) { return is_ruined(validation, output); });
}

double highest(const PerChannel& values) {
  return values.empty() ? 0 : *std::max_element(values.begin(), values.end());
}

}  // namespace mpconvert
