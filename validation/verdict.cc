#include "validation/verdict.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/function_ref.h"

namespace mpconvert {
namespace {

using Kind = OutputRole::Kind;

// A part counts as at least this loud, in mean square: of 1, or of the whole output if that is less. Otherwise a part
// that is all but silent would fail on errors that nobody can notice. Scores beside pixel boxes stay well above it.
constexpr double kQuietestPart = 1e-6;
// Rows whose differences have less of their power than this hold only fp32's own rounding.
constexpr double kFlatRows = 1e-12;

// One output's errors, sample by sample.
class Column {
 public:
  Column(const std::vector<SampleErrors>& samples, size_t output) : samples_(samples), output_(output) {}

  template <class Read>
  auto each(const Read& read) const {
    std::vector<std::decay_t<decltype(read(samples_[0][0]))>> values;
    for (const SampleErrors& sample : samples_) values.push_back(read(sample[output_]));
    return values;
  }
  std::vector<Tally> tallies(Tally OutputErrors::* member) const {
    return each([&](const OutputErrors& errors) { return errors.*member; });
  }

 private:
  const std::vector<SampleErrors>& samples_;
  size_t output_;
};

template <class Sum>
Sum total(const std::vector<Sum>& terms) {
  Sum sum;
  for (const Sum& term : terms) sum.add(term);
  return sum;
}

// Lowers the output's SQNR to that of these powers, if theirs is worse.
bool take_if_worse(OutputResult& result, const std::vector<Power>& samples) {
  const double db = total(samples).sqnr_db();
  if (result.sqnr_interval && db >= result.error.sqnr_db) return false;
  if (db > result.error.sqnr_db) return false;
  result.error.sqnr_db = db;
  result.sqnr_interval = sqnr_interval(samples, db);
  return true;
}

void pool_parts(const OutputDescription& output, const Column& column, const ErrorSums& whole, OutputResult& result) {
  const double loudness = whole.power.signal / static_cast<double>(std::max<uint64_t>(whole.count, 1));
  const double floor = kQuietestPart * std::min(loudness, 1.0);
  for (size_t part = 0; part < output.part_names.size(); ++part) {
    const ErrorSums sums = total(column.each([&](const OutputErrors& errors) { return errors.parts[part]; }));
    if (sums.count + sums.non_finite == 0) continue;
    const bool quiet = sums.power.signal < floor * static_cast<double>(sums.count);
    const std::vector<Power> powers = column.each([&](const OutputErrors& errors) {
      const ErrorSums& own = errors.parts[part];
      return quiet ? Power{floor * static_cast<double>(own.count), own.power.noise} : own.power;
    });
    take_if_worse(result, powers);
    ErrorFigures& figures = result.parts.emplace_back(output.part_names[part], sums.figures()).error;
    if (!sums.non_finite && !sums.lost_masks) figures.sqnr_db = total(powers).sqnr_db();
  }
}

// The chance that noise flips a decision grows with its amplitude, so the share of flips stands for that amplitude.
double flips_as_db(double matched) { return Power{1, (1 - matched) * (1 - matched)}.sqnr_db(); }

void pool_matches(const OutputRole& role, const Column& column, OutputResult& result) {
  const std::vector<Tally> tallies = column.tallies(&OutputErrors::matched);
  const std::optional<double> matched = pooled_mean(tallies);
  if (!matched) return;
  if (!role.ranks_classes) result.agreement = matched;
  result.note = role.selection                   ? "its items are paired in any order"
                : role.kind == Kind::identifiers ? "its elements are compared for equality"
                                                 : "its length depends on the data";
  result.note += "; a share f that differs counts as an SQNR of -20 log10(f)";
  if (flips_as_db(*matched) >= result.error.sqnr_db) return;
  result.error.sqnr_db = flips_as_db(*matched);
  if (const std::optional<Interval> interval = fraction_interval(tallies)) {
    result.sqnr_interval = {flips_as_db(interval->low), flips_as_db(interval->high)};
  }
}

OutputResult pool_output(const OutputDescription& output, const Column& column) {
  const std::vector<ErrorSums> samples = column.each([](const OutputErrors& errors) { return total(errors.parts); });
  const ErrorSums whole = total(samples);
  OutputResult result{output.role.name, whole.figures()};
  take_if_worse(result, column.each([](const OutputErrors& errors) { return total(errors.parts).power; }));
  pool_parts(output, column, whole, result);
  result.error.max_abs_error = std::max(whole.max_error, whole.max_mask_error);
  if (whole.masks.signal > 0) {
    take_if_worse(result, column.each([](const OutputErrors& errors) { return total(errors.parts).masks; }));
    result.note = "its masks are judged apart from its other values";
  }
  const std::vector<Power> centred = column.each([](const OutputErrors& errors) { return errors.centred; });
  if (total(centred).signal > kFlatRows * whole.power.signal && take_if_worse(result, centred) &&
      whole.power.sqnr_db() > result.error.sqnr_db + 1) {
    result.note = "the offset common to each row is not counted as signal";
  }
  result.kl = pooled_mean(column.tallies(&OutputErrors::kl));
  result.agreement = pooled_mean(column.tallies(&OutputErrors::agreement));
  result.original_accuracy = pooled_mean(column.tallies(&OutputErrors::original_correct));
  result.accuracy = pooled_mean(column.tallies(&OutputErrors::correct));
  pool_matches(output.role, column, result);
  return result;
}

struct Measured {
  double value;
  std::optional<Interval> interval;
};
using Measure = std::optional<Measured> (*)(const OutputRole&, const OutputResult&, const Column&);

std::optional<Measured> measure_sqnr(const OutputRole&, const OutputResult& result, const Column&) {
  return Measured{result.error.sqnr_db, result.sqnr_interval};
}

std::optional<Measured> measure_largest_error(const OutputRole& role, const OutputResult& result, const Column&) {
  if (role.kind == Kind::identifiers) return std::nullopt;
  return Measured{result.error.max_abs_error};
}

std::optional<Measured> measure_kl(const OutputRole&, const OutputResult& result, const Column& column) {
  if (!result.kl) return std::nullopt;
  std::optional<Interval> interval = mean_interval(column.tallies(&OutputErrors::kl));
  if (interval) interval->low = std::max(interval->low, 0.0);
  return Measured{*result.kl, interval};
}

std::optional<Measured> measure_agreement(const OutputRole& role, const OutputResult& result, const Column& column) {
  if (!result.agreement) return std::nullopt;
  const auto member = role.ranks_classes ? &OutputErrors::agreement : &OutputErrors::matched;
  return Measured{*result.agreement, fraction_interval(column.tallies(member))};
}

std::optional<Measured> measure_accuracy_drop(const OutputRole&, const OutputResult&, const Column& column) {
  const std::vector<Tally> points = column.each([](const OutputErrors& errors) {
    return Tally{100 * (errors.original_correct.total - errors.correct.total), errors.correct.count};
  });
  const std::optional<double> drop = pooled_mean(points);
  return drop ? std::optional(Measured{*drop, mean_interval(points)}) : std::nullopt;
}

struct Metric {
  std::string_view name;
  std::optional<double> Limits::* limit;
  bool is_minimum;
  Measure measure;
  std::string_view phrase, unit, needs;
};

constexpr Metric kMetrics[] = {
    {"min_sqnr_db", &Limits::min_sqnr_db, true, measure_sqnr, "an SQNR", " dB", "an output"},
    {"max_abs_error", &Limits::max_abs_error, false, measure_largest_error, "a largest error", "", "a numeric output"},
    {"max_kl", &Limits::max_kl, false, measure_kl, "a KL divergence", "", "an output of logits or probabilities"},
    {"min_agreement", &Limits::min_agreement, true, measure_agreement, "an agreement", "",
     "an output of scores or classes"},
    {"max_accuracy_drop", &Limits::max_accuracy_drop, false, measure_accuracy_drop, "an accuracy drop", " points",
     "a label for each row of an output of scores or classes"},
};

void add_checks(const OutputRole& role, const OutputResult& result, const Column& column, Limits limits,
                std::vector<Check>& checks) {
  // A changed class or a lost item has no size, so a bound on the largest error, if it stands alone, allows none.
  const bool is_matched = !role.ranks_classes && result.agreement;
  if (is_matched && limits.max_abs_error && !limits.min_sqnr_db && !limits.min_agreement) limits.min_agreement = 1;
  const auto non_finite = static_cast<double>(result.error.non_finite);
  checks.push_back({role.name, "finite", 0, non_finite, std::nullopt, non_finite == 0});
  for (const Metric& metric : kMetrics) {
    const std::optional<double>& limit = limits.*metric.limit;
    const std::optional<Measured> measured = limit ? metric.measure(role, result, column) : std::nullopt;
    if (!measured) continue;
    checks.push_back({role.name, std::string(metric.name), *limit, measured->value, measured->interval,
                      metric.is_minimum ? measured->value >= *limit : measured->value <= *limit});
  }
}

// A limit that nothing was held against must not pass in silence.
std::string describe_unchecked(const Budget& budget, const std::vector<Check>& checks, bool all_applies) {
  for (const Metric& metric : kMetrics) {
    const auto checked = [&](FunctionRef<bool(const std::string&)> covers) {
      return std::any_of(checks.begin(), checks.end(),
                         [&](const Check& check) { return check.metric == metric.name && covers(check.output); });
    };
    if (all_applies && budget.all.*metric.limit && !checked([](const std::string&) { return true; })) {
      return cat(metric.name, " could not be checked: it needs ", metric.needs);
    }
    for (const auto& [name, limits] : budget.outputs) {
      if (limits.*metric.limit && !checked([&](const std::string& output) { return output == name; })) {
        return cat(metric.name, " could not be checked on ", quote(name), ": it needs ", metric.needs);
      }
    }
  }
  return {};
}

void require_known_outputs(const std::vector<OutputDescription>& outputs, const Budget& budget) {
  std::vector<std::string> names;
  for (const OutputDescription& output : outputs) names.push_back(quote(output.role.name));
  for (const auto& [name, limits] : budget.outputs) {
    if (std::find(names.begin(), names.end(), quote(name)) == names.end()) {
      throw InputError("the budget names the output ", quote(name), ", but the model's outputs are ", join(names));
    }
  }
}

std::string describe_miss(const std::vector<Check>& checks) {
  for (const Check& check : checks) {
    if (check.passed) continue;
    for (const Metric& metric : kMetrics) {
      if (metric.name != check.metric) continue;
      return cat("output ", quote(check.output), " has ", metric.phrase, " of ",
                 metric.unit.empty() ? cat(check.measured) : fixed(check.measured, 2), metric.unit, "; the budget is ",
                 metric.is_minimum ? "at least " : "at most ", check.limit, metric.unit);
    }
    return cat("output ", quote(check.output), " has ",
               counted(static_cast<uint64_t>(check.measured), "non-finite value"), " where the original is finite");
  }
  return {};
}

std::vector<size_t> find_worst_samples(const std::vector<SampleErrors>& samples, const Validation& validation) {
  constexpr size_t kCount = 4;
  std::vector<double> weights;
  for (const OutputResult& output : validation.outputs) weights.push_back(std::pow(10, -output.error.sqnr_db / 10));
  std::vector<size_t> worst = order_by_noise(samples, weights);
  worst.resize(std::min(worst.size(), kCount));
  std::sort(worst.begin(), worst.end());
  return worst;
}

}  // namespace

Validation reach_verdict(const std::vector<OutputDescription>& outputs, const std::vector<SampleErrors>& samples,
                         const Budget& budget) {
  require_known_outputs(outputs, budget);
  Validation validation{.sample_count = samples.size()};
  for (size_t index = 0; index < outputs.size(); ++index) {
    const OutputRole& role = outputs[index].role;
    const Column column(samples, index);
    OutputResult& result = validation.outputs.emplace_back(pool_output(outputs[index], column));
    for (const SampleErrors& sample : samples) {
      if (sample[index].fault.empty()) continue;
      result.error.sqnr_db = -kSqnrLimitDb;
      result.sqnr_interval.reset();
      result.note = cat("it ", sample[index].fault);
      if (validation.reason.empty()) validation.reason = cat("output ", quote(role.name), ' ', sample[index].fault);
    }
    const auto own = budget.outputs.find(role.name);
    add_checks(role, result, column, own == budget.outputs.end() ? budget.all : own->second, validation.checks);
  }
  if (validation.reason.empty()) validation.reason = describe_miss(validation.checks);
  if (validation.reason.empty()) {
    validation.reason = describe_unchecked(budget, validation.checks, budget.outputs.size() < outputs.size());
  }
  validation.worst_samples = find_worst_samples(samples, validation);
  validation.verdict = validation.reason.empty() ? Verdict::pass : Verdict::fail;
  return validation;
}

}  // namespace mpconvert
