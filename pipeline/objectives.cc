#include "pipeline/objectives.h"

#include <limits>

#include "core/log.h"
#include "passes/pinned_plan.h"
#include "search/time_model.h"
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

void search_once(const Source& source, Draft& draft, bool wants_bytes) {
  const Options& options = source.options;
  PrecisionPlan first = wants_bytes ? weights_alone(draft) : draft.first;
  if (options.max_size && wants_bytes) {
    if (const uint64_t size = draft.size(first); size > *options.max_size && draft.size(draft.first) < size)
      first = draft.first;
  }
  if (!source.observed.why_not_run.empty() || (draft.fills_size && options.objective == Objective::accuracy))
    return draft.judge(std::move(first));
  SearchInput input = draft.search_input();
  std::optional<TimeModel> times;
  if (options.min_speedup && options.search && input.runtime && source.prover.why_untimed().empty()) {
    try {
      input.times = &times.emplace(draft.prepared, first, draft.context, *input.runtime,
                                   source.observed.samples.working->load(0), false);
    } catch (const InputError& error) {
      log_detail(cat("--min-speedup does not steer the search: ", error.what()));
    }
  }
  draft.search(input, std::move(first));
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
  } else {
    search_once(source, *draft, wants_bytes);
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
