#include "pipeline/objectives.h"

#include <limits>

#include "passes/pinned_plan.h"
#include "search/fit_size.h"
#include "search/regions.h"
#include "validation/metrics.h"

namespace mpconvert {
namespace {

// Quantized activations add noise and Q/DQ nodes, and save no bytes.
PrecisionPlan weights_alone(const Draft& draft) {
  if (target_profile(draft.settings.target).pairs == PairPlacement::everywhere) return draft.first;
  PrecisionPlan plan = draft.first;
  plan.raises_through_fp16 = true;
  if (!requested_scheme(draft.settings).is_quantized()) return plan;
  return in_float(draft.prepared, plan, "only its weights are quantized, as its activations take no bytes");
}

void spend_bytes(const Source& source, Draft& draft) {
  const uint64_t limit = source.options.max_size.value_or(std::numeric_limits<int64_t>::max());
  PrecisionPlan plan = weights_alone(draft);
  if (const uint64_t size = draft.size(plan); size > limit && draft.size(draft.first) < size) plan = draft.first;
  SearchReport report;
  if (source.options.search && source.observed.why_not_run.empty() && !draft.fills_size) {
    plan = fit_size(
        draft.search_input(), plan, limit, [&](const PrecisionPlan& trial) { return draft.size(trial); }, report);
  }
  draft.judge(plan);
  report.runtime_trials = draft.found.report.runtime_trials;
  report.nodes_mended = draft.found.report.nodes_mended;
  report.saw_verdict = draft.found.report.saw_verdict;
  draft.found.report = report;
}

}  // namespace

std::unique_ptr<Draft> find_best(const Source& source, const std::string& model_sha256,
                                 std::vector<std::string>& warnings) {
  const Options& options = source.options;
  if (options.objective == Objective::speed && !options.plan) return find_fastest(source, warnings);
  const bool wants_bytes = options.objective == Objective::accuracy || options.objective == Objective::size;
  const bool drops_activations =
      wants_bytes && target_profile(options.passes.target).pairs != PairPlacement::everywhere;
  auto draft =
      std::make_unique<Draft>(source, options.plan ? find_way(options.plan->way) : all_ways()[drops_activations]);
  if (options.plan) {
    PrecisionPlan plan = draft->first;
    replay_plan(*options.plan, model_sha256, plan);
    draft->judge(std::move(plan));
  } else if (options.objective == Objective::accuracy) {
    spend_bytes(source, *draft);
  } else if (source.observed.why_not_run.empty()) {
    SearchInput input = draft->search_input();
    if (wants_bytes) input.prices = size_prices();
    draft->search(input, wants_bytes ? weights_alone(*draft) : draft->first);
  }
  return draft;
}

void check_size(const Draft& draft, Report& report) {
  const Options& options = report.options;
  if (!options.max_size) return;
  Validation& validation = report.validation;
  const uint64_t size = draft.size(draft.found.plan);
  validation.checks.push_back(
      find_metric("max_size").check("", static_cast<double>(*options.max_size), {static_cast<double>(size)}));
  if (size > *options.max_size) {
    validation.fail(cat("nothing fits in --max-size ", byte_count(*options.max_size),
                        ": the least size that can be reached is ", byte_count(size), " (", size, " bytes)"));
  }
}

}  // namespace mpconvert
