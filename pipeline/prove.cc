#include "pipeline/prove.h"

#include "core/mapped_file.h"
#include "core/parallel.h"
#include "passes/low_bit/language_model.h"
#include "passes/low_bit/packed_plan.h"
#include "report/wording.h"
#include "targets/profile.h"
#include "validation/metrics.h"
#include "validation/proof.h"

namespace mpconvert {
namespace {

// The runtime holds both models in memory, which nothing else here does.
constexpr uint64_t kLargestByDefault = 2'000'000'000;
// For the summary; for choosing among models; and for a gate, which must not turn on noise.
constexpr RoundLimits kQuickTiming{.least = 3, .most = 200, .seconds = 0.5};
constexpr RoundLimits kSearchTiming{.least = 7, .most = 500, .seconds = 1};
constexpr RoundLimits kGateTiming{.least = 15, .most = 2000, .seconds = 2};
// Two sessions of one model differ by up to 3%, through where their weights lie in memory.
constexpr double kNoticeablySlower = 0.95;

bool targets_the_cpu(const Options& options) {
  return target_profile(options.passes.target).runs_on_ort_cpu && options.passes.target != Target::generic;
}

std::string why_not_by_default(const Options& options, const Model& original) {
  if (options.runtime.library == "none") return "--runtime none was given";
  if (options.runtime.library != "auto" || !options.runtime.provider.empty()) return {};
  uint64_t bytes = 0;
  for (const auto& file : original.files) bytes += file->bytes().size();
  if (bytes >= kLargestByDefault) return "the original is over 2 GB; give --runtime bundled";
  if (targets_the_cpu(options)) return {};
  if (options.passes.target != Target::generic)
    return "the bundled one is not this target's; give --runtime and --provider";
  return options.passes.dtype == DType::bf16 ? "ONNX Runtime's CPU provider lacks kernels for bf16" : "";
}

}  // namespace

Prover::Prover(const Model& original, Report& report) : original_(original), report_(report) {
  const Options& options = report.options;
  const bool needs_runtime = options.min_speedup || !options.runtime.provider.empty();
  if (needs_runtime && options.runtime.library == "none") {
    throw InputError(options.min_speedup ? "--min-speedup" : "--provider", " needs a runtime; drop --runtime none");
  }
  if (!options.validate || options.stats_only) return;
  if (const std::string why = why_not_by_default(options, original); !why.empty()) {
    why_no_runtime_ = why;
    return;
  }
  try {
    runtime_.emplace(std::make_shared<OrtProcess>(options.runtime, thread_count()), original, options.model,
                     !targets_the_cpu(options));
  } catch (const UnsupportedError& error) {
    if (options.runtime.library != "auto" || !options.runtime.provider.empty()) throw;
    why_no_runtime_ = error.what();
  }
}

std::vector<size_t> Prover::samples_to_run(const Dataset& samples) const {
  const bool is_smoke_test = report_.evidence == Evidence::synthetic && !report_.options.synthetic_stated;
  return choose_indices(samples.size(), is_smoke_test ? 1 : samples.size(), 0);
}

std::optional<Speed> Prover::time_last(const Dataset& samples) {
  const Options& options = report_.options;
  const bool decides = options.min_speedup || (options.objective == Objective::speed && !options.plan);
  if (!runtime_ || (report_.evidence == Evidence::synthetic && !decides)) return std::nullopt;
  // Low-bit weights are for decoding, one token at a time. On a long prompt their kernels may be the slower ones.
  const bool decodes = can_pack(options.passes) && is_language_model(original_);
  return runtime_->time_last(decodes ? take_tokens(original_, samples, 1, 0)[0] : samples.load(0),
                             options.min_speedup ? kGateTiming
                             : decides           ? kSearchTiming
                                                 : kQuickTiming);
}

void Prover::record(const Validation& in_runtime, const std::optional<Speed>& speed) {
  if (!runtime_) return;
  why_no_runtime_ = in_runtime.reason;
  if (in_runtime.verdict == Verdict::not_validated) return;
  const OrtProcess& process = runtime_->process();
  report_.runtime.emplace(process.library(), process.version(), process.provider(), process.threads(), in_runtime,
                          speed);
  if (speed && speed->speedup < kNoticeablySlower && speed->interval.high < 1) {
    report_.warnings.push_back(cat(
        "it is SLOWER than the original on the ", process.provider(), " provider here (", speed_text(speed->speedup),
        ')', report_.options.objective == Objective::speed ? "" : "; --objective speed searches for a faster one"));
  }
}

void Prover::conclude(const Model& converted) {
  const Options& options = report_.options;
  Validation& validation = report_.validation;
  report_.proof = weigh_evidence(
      {original_, converted, report_.evidence, options.budget.stated(), report_.runtime, why_no_runtime_}, validation,
      report_.warnings);
  const std::optional<Speed> speed = report_.runtime ? report_.runtime->speed : std::nullopt;
  if (options.min_speedup && !speed) {
    validation.fail(cat("--min-speedup could not be checked: ",
                        why_no_runtime_.empty() ? "the model did not run" : why_no_runtime_));
  } else if (options.min_speedup) {
    validation.checks.push_back(
        find_metric("min_speedup").check("", *options.min_speedup, {speed->speedup, speed->interval}));
    if (!validation.checks.back().passed) {
      validation.fail(cat("its speed is ", speed_text(speed->speedup), " the original's, below --min-speedup ",
                          *options.min_speedup));
    }
  }
  if (options.require_proof && !report_.proof.is_strong()) {
    validation.fail(cat("--require-proof was given, and the proof is weak: ", join(report_.proof.reasons, "; ")));
  }
}

}  // namespace mpconvert
