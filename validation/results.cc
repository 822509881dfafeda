#include "validation/results.h"

#include <algorithm>

namespace mpconvert {

bool EndResult::passed() const { return std::ranges::all_of(checks, &Check::passed); }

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

double ProviderPart::share() const {
  if (ran_nothing || layers == 0) return ran_nothing ? 0 : 1;
  return 1 - (static_cast<double>(layers_on_cpu) / static_cast<double>(layers));
}

Validation worse_of(Validation first, const Validation& second) {
  // Two runners differ by this much through the order of their sums alone, and anywhere above fp32's own rounding.
  constexpr double kSameWithinDb = 0.1, kFp32RoundingDb = 90;
  for (size_t at = 0; at < std::min(first.outputs.size(), second.outputs.size()); ++at) {
    const OutputResult& output = second.outputs[at];
    const bool is_noisier =
        output.error.sqnr_db < std::min(first.outputs[at].error.sqnr_db - kSameWithinDb, kFp32RoundingDb);
    const bool missed = first.misses(output.name), misses = second.misses(output.name);
    if (output.standing == Standing::ignored || (missed == misses ? !is_noisier : missed)) continue;
    first.outputs[at] = output;
    const auto is_its = [&](const Check& check) { return check.output == output.name; };
    const auto position = std::ranges::find_if(first.checks, is_its) - first.checks.begin();
    std::erase_if(first.checks, is_its);
    std::ranges::copy_if(second.checks, std::inserter(first.checks, first.checks.begin() + position), is_its);
  }
  for (const EndResult& end : second.ends) {
    const auto own = std::ranges::find(first.ends, end.name, &EndResult::name);
    if (own == first.ends.end()) continue;
    const bool is_noisier = end.sqnr_db < std::min(own->sqnr_db - kSameWithinDb, kFp32RoundingDb);
    if (own->passed() == end.passed() ? is_noisier : own->passed()) *own = end;
  }
  if (second.verdict == Verdict::fail && first.verdict == Verdict::pass)
    first.holds_for_some_preparation = second.holds_for_some_preparation;
  if (second.verdict == Verdict::fail) first.fail(second.reason);
  return first;
}

}  // namespace mpconvert
