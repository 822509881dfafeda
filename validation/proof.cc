#include "validation/proof.h"

#include <algorithm>

#include "core/text.h"
#include "validation/lineage.h"
#include "validation/verdict.h"

namespace mpconvert {
namespace {

// With fewer, the 95% interval of an SQNR is usually wider than the search's largest margin.
constexpr size_t kLeastSamples = 8;

// Why the samples say nothing of this output. Empty if they do.
std::string describe_emptiness(const Grounds& grounds, const Validation& validation, size_t index) {
  const OutputResult& output = validation.outputs[index];
  if (output.void_samples == validation.sample_count) {
    return cat("on every sample, an input or the original's output ", quote(output.name), " holds nothing finite");
  }
  const std::vector<Value*>& converted = grounds.converted.graph->outputs();
  const auto named = std::ranges::find(converted, output.name, &Value::name);
  const Value& counterpart = named == converted.end() ? *converted.at(index) : **named;
  if (output.is_blank && lies_behind_reduced_nodes(*grounds.original.graph->outputs()[index], counterpart)) {
    return cat("output ", quote(output.name),
               " is empty or zero on every sample, so the reduced nodes before it were not tried");
  }
  return {};
}

// With no budget, nothing else would stop a language model that has lost much.
void weigh_perplexity(const OutputResult& output, std::vector<std::string>& warnings, Proof& proof) {
  constexpr double kNoticeableRise = 10;  // percent
  const auto rise = std::ranges::find(output.measurements, "max_perplexity_rise", &Measurement::metric);
  if (rise == output.measurements.end() || rise->value <= kNoticeableRise) return;
  proof.reasons.push_back(cat("the perplexity rises by ", fixed(rise->value, 1), "%"));
  warnings.push_back(proof.reasons.back() + "; state --max-perplexity-rise or --max-kl, or allow a larger --max-size");
}

void weigh_outputs(const Grounds& grounds, Validation& validation, std::vector<std::string>& warnings, Proof& proof) {
  size_t void_samples = 0;
  std::vector<std::string> unlimited;
  for (size_t index = 0; index < validation.outputs.size(); ++index) {
    const OutputResult& output = validation.outputs[index];
    if (output.standing == Standing::ignored || output.standing == Standing::feeds_others) continue;
    if (const std::string why = describe_emptiness(grounds, validation, index); !why.empty()) {
      if (grounds.is_budget_stated && !output.is_state) validation.fail("the budget could not be checked: " + why);
      if (output.is_state) continue;
      if (grounds.evidence != Evidence::synthetic && !grounds.is_budget_stated) warnings.push_back(why);
      proof.reasons.push_back(why);
    } else {
      void_samples = std::max(void_samples, output.void_samples);
    }
    if (!grounds.is_budget_stated && grounds.evidence != Evidence::synthetic) weigh_perplexity(output, warnings, proof);
    if (!validation.limits(output.name)) unlimited.push_back(quote(output.name));
    for (const Check& check : validation.checks) {
      if (check.output != output.name || check.metric != "min_sqnr_db" || output.is_state) continue;
      if (output.lowest_tenth_sqnr_db.value_or(kSqnrLimitDb) >= check.limit - kQuietSampleSlackDb) continue;
      proof.reasons.push_back(cat("a tenth of the samples have ", fixed(*output.lowest_tenth_sqnr_db, 1),
                                  " dB or less on output ", quote(output.name)));
    }
  }
  if (void_samples > 0)
    warnings.push_back(cat(counted(void_samples, "sample"), " held nothing finite, and showed nothing"));
  if (validation.sample_count - void_samples < kLeastSamples && grounds.evidence != Evidence::synthetic) {
    proof.reasons.push_back(
        cat("too few samples: ", validation.sample_count - void_samples, ", of ", kLeastSamples, " needed"));
  }
  if (!unlimited.empty() || !validation.min_sqnr_db()) {
    proof.reasons.push_back(unlimited.empty() ? "no real budget: every output is ignored"
                                              : cat("no real budget: output ", unlimited[0], " need only be finite"));
  }
}

}  // namespace

Proof weigh_evidence(const Grounds& grounds, Validation& validation, std::vector<std::string>& warnings) {
  if (validation.outputs.empty()) return {{"the converted model was not run"}};
  Proof proof;
  if (grounds.evidence == Evidence::synthetic) proof.reasons.emplace_back("the samples are synthetic");
  if (grounds.evidence == Evidence::calibration_samples) proof.reasons.emplace_back("the conversion saw the samples");
  weigh_outputs(grounds, validation, warnings, proof);
  if (const std::vector<std::string>& branches = validation.untaken_branches; !branches.empty()) {
    const std::string others = branches.size() > 1 ? cat(", nor ", branches.size() - 1, " more") : "";
    proof.reasons.push_back(cat("no sample takes ", branches[0], others));
    warnings.push_back(proof.reasons.back() + "; what is reduced there was not checked");
  }
  if (!grounds.runtime) {
    proof.reasons.push_back("not checked in a runtime: " + grounds.why_no_runtime);
    return proof;
  }
  const std::vector<OutputResult>& there = grounds.runtime->validation.outputs;
  for (size_t index = 0; index < there.size(); ++index) {
    if (there[index].standing != Standing::ignored || validation.outputs[index].standing == Standing::ignored) continue;
    proof.reasons.push_back(
        cat("output ", quote(there[index].name), " is random, so it was not compared in the runtime"));
  }
  return proof;
}

}  // namespace mpconvert
