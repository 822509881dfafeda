#include "pipeline/draft.h"

#include <utility>

#include "core/log.h"
#include "graph/edit.h"
#include "graph/saved_size.h"
#include "passes/make_plan.h"
#include "passes/rescale/rescale.h"
#include "passes/speed/kernel_forms.h"
#include "pipeline/raise_checked.h"
#include "report/describe_plan.h"

namespace mpconvert {
namespace {

constexpr uint64_t kMetadataBytes = 256;  // mpconvert's five entries take about 170
// The largest block that the low-bit kernel is tuned for; its scales add 3% to the weights.
constexpr int64_t kLowBitBlock = 128;

void skip_rescaling(PassSettings& settings) {
  settings.int8.equalize = settings.int8.smooth_quant = settings.int8.scale_rows = false;
}

constexpr Way kWays[] = {
    {"", "as asked", [](PassSettings&) {}},
    {"plain", "with no rescaling", skip_rescaling},
    {"dynamic", "with ranges found at run time",
     [](PassSettings& settings) { skip_rescaling(settings), settings.int8.method = CalibrationMethod::none; }, true},
    {"low_bit", "with integer weights in blocks, for MatMulNBits",
     [](PassSettings& settings) {
       settings.weights_dtype = std::exchange(settings.dtype, settings.float_dtype);
       settings.block_size = kLowBitBlock;
     },
     true},
};

}  // namespace

std::span<const Way> all_ways() { return kWays; }

const Way& find_way(std::string_view name) {
  const auto* found = std::ranges::find(kWays, name, &Way::name);
  if (found == std::end(kWays)) throw InputError("the configuration's plan has the unknown way ", quote(name));
  return *found;
}

bool allows_contrib_ops(const Options& options, const Model& original) {
  if (options.contrib_ops != Switch::automatic) return options.contrib_ops == Switch::on;
  const Target target = options.passes.target;
  const bool is_ort = target_profile(target).runs_on_ort_cpu || target == Target::cuda || target == Target::webgpu;
  const auto is_contrib = [](const Node* node) { return node->domain == "com.microsoft"; };
  return is_ort && (options.objective != Objective::share || options.max_size ||
                    std::ranges::any_of(original.graph->all_nodes(), is_contrib));
}

ExternalData external_data_of(const Options& options) {
  return options.external_data == "one"    ? ExternalData::one_file
         : options.external_data == "many" ? ExternalData::file_per_tensor
                                           : ExternalData::automatic;
}

Draft::Draft(const Source& source, const Way& own_way, bool rough)
    : way(own_way),
      settings(source.options.passes),
      prepared(source.prepared.clone()),
      context{settings,
              source.observed.statistics ? &*source.observed.statistics : nullptr,
              source.observed.real_data,
              source.observed.calibration_samples,
              source.options.run,
              notes},
      source_(source) {
  const Options& options = source.options;
  const double start = now_seconds();
  way.adapt(settings);
  const bool may_rewrite = options.simplify && !source.is_converted;
  if (settings.dtype != options.passes.dtype) raise_opset_checked(prepared, needed_opset(prepared, settings), options);
  if (may_rewrite && options.objective == Objective::speed && target_profile(settings.target).runs_on_ort_cpu &&
      allows_contrib_ops(options, source.original) && fuse_fast_gelus(prepared) > 0) {
    notes.emplace_back("Written-out GELUs became ONNX Runtime's FastGelu.");
  }
  if (may_rewrite && requested_scheme(settings).is_quantized() && context.statistics) {
    context.statistics = &rescaled_statistics.emplace(*context.statistics);
    scale_rows(prepared, *rescaled_statistics, context);
    equalize(prepared, *rescaled_statistics, context);
    verify(prepared, "equalizing");
  }
  if (rough) settings.int8.optimize_weights = settings.int8.bias_correction = false;
  found.plan = first =
      source.is_converted ? unchanged_plan(prepared, "left by an earlier conversion") : make_plan(prepared, context);
  work = work_per_sample(prepared, context.statistics);
  found.validation.reason = source.observed.why_not_run;
  source.planning_seconds += now_seconds() - start;
}

SearchInput Draft::search_input() const {
  const SampleSplit& samples = source_.observed.samples;
  return {.original = source_.original,
          .prepared = prepared,
          .options = source_.options,
          .context = context,
          .budget = source_.budget,
          .search_samples = samples.working,
          .verdict_samples = samples.verdict,
          .multiply_adds = work,
          .runtime = source_.prover.runtime(),
          .runtime_samples = source_.prover.samples_to_run(*source_.verdict_samples())};
}

void Draft::search(const SearchInput& input, PrecisionPlan start) {
  found = meet_budget(input, std::move(start));
  speed = source_.prover.time_last(*source_.verdict_samples());
}

void Draft::judge(PrecisionPlan plan) {
  if (!source_.observed.why_not_run.empty()) return void(found.plan = std::move(plan));
  SearchInput input = search_input();
  input.only_mends = true;
  search(input, std::move(plan));
}

uint64_t Draft::size(const PrecisionPlan& plan) const {
  return saved_size(apply_plan(prepared, plan, settings).model, external_data_of(source_.options)) + kMetadataBytes;
}

}  // namespace mpconvert
