#include "options/check_options.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/log.h"
#include "options/paths.h"

namespace mpconvert {
namespace {

void warn(Options& options, const std::string& message) {
  log_warning(message);
  options.warnings.push_back(message);
}

void resolve_types(Options& options) {
  PassSettings& passes = options.passes;
  if (passes.dtype == DType::undefined) {
    if (!options.calibrate && !passes.weights_dtype) {
      throw InputError("say what to convert to: --dtype bf16, fp16, int8 or fp32");
    }
    passes.dtype = options.calibrate && passes.weights_dtype != DType::int4 ? DType::int8 : DType::fp32;
  }
  if (passes.dtype == DType::int8 && passes.weights_dtype.value_or(DType::int8) != DType::int8) {
    throw InputError("--dtype int8 computes on int8 weights, so it can't take --weights-dtype ", *passes.weights_dtype,
                     is_float(*passes.weights_dtype) ? "; --float-dtype sets the type of what is not quantized"
                                                     : "; use --dtype fp32, fp16 or bf16 with it");
  }
}

void check_calibration(const Options& options) {
  if (options.calibrate && options.data.empty() && !options.synthetic_stated) {
    throw InputError("calibrate needs samples: --data DIR");
  }
  if (options.stats_only && !options.calibrate) throw InputError("--stats-only belongs to mpconvert calibrate");
  if (options.shard_count > 1 && !options.stats_only) {
    throw InputError("--shard needs --stats-only; join the shards with mpconvert merge, then convert with --stats");
  }
  for (const auto& [name, range] : options.passes.int8.ranges) {
    if (range.min && range.max && *range.min >= *range.max) {
      throw InputError("min_calib_range of ", quote(name), " is ", *range.min,
                       ", which is not below its max_calib_range of ", *range.max);
    }
  }
}

void check_budget(const Options& options) {
  const bool has_data = !options.data.empty() || !options.eval_data.empty();
  if (!options.labels.empty() && !has_data) throw InputError("--labels needs the samples: --data DIR");
  if (!options.budget.stated()) return;
  if (!options.validate) throw InputError("a stated budget can't be checked with --no-validate; drop one of the two");
  if (!has_data && !options.synthetic_stated) {
    throw InputError(
        "a stated budget needs samples to be checked on: give --data DIR, or --synthetic N to accept "
        "made-up inputs");
  }
}

// A missing input is the better complaint when the default outputs would lie beside it.
void check_exist(const std::vector<NamedPath>& inputs) {
  for (const NamedPath& input : inputs) {
    if (input.path.empty() || access(input.path.c_str(), F_OK) == 0) continue;
    throw InputError("can't read ", input.role, ' ', quote(input.path), ": ", std::strerror(errno));
  }
}

void check_files(Options& options, const std::string& converted_path) {
  if (options.report == "/dev/stdout") options.report = "-";
  std::vector<NamedPath> inputs = {{"the input model", options.model},
                                   {"the converted model", converted_path},
                                   {"the samples", options.data},
                                   {"the evaluation samples", options.eval_data},
                                   {"the labels", options.labels}};
  std::vector<NamedPath> outputs = {{"the output", options.output},
                                    {"the page", options.html},
                                    {"the JUnit file", options.junit},
                                    {"the profile", options.profile},
                                    {"the recipe", options.save_config}};
  (options.calibrate ? outputs : inputs).push_back({"the statistics", options.stats});
  for (const NamedPath& output : outputs) {
    if (output.path == "-") throw InputError(output.role, " can't go to standard output; only --report can");
  }
  if (options.report != "-") outputs.push_back({"the report", options.report});
  check_exist(inputs);
  inputs.push_back({"the preprocessor's settings", options.images.preprocess});
  check_paths(inputs, outputs);
}

}  // namespace

void drop_idle_settings(Options& options) {
  PassSettings& passes = options.passes;
  if (passes.half.gradient_outputs.empty()) {
    constexpr const char* kWhy = " is ignored: it applies only to gradients, and gradient_output names none";
    if (passes.half.gradient_scale) warn(options, cat("a fixed loss_scale (gradient_scale)", kWhy));
    if (passes.half.gradient_clip) warn(options, cat("grad_clip_threshold (gradient_clip)", kWhy));
    passes.half.gradient_scale = passes.half.gradient_clip = std::nullopt;
  }
  if (is_compute_float(passes.dtype) && passes.float_dtype != DType::fp32) {
    warn(options, "--float-dtype is ignored: it applies only with --dtype int8");
    passes.float_dtype = DType::fp32;
  }
}

Options resolve_options(Options options) {
  resolve_types(options);
  check_calibration(options);
  if (options.model.empty()) {
    if (!options.calibrate) throw InputError("name the model to convert: mpconvert MODEL --dtype TYPE");
    options.model = find_model(options.data);
  }
  if (options.stats_only && options.stats.empty() && lower_case(options.output).ends_with(".json")) {
    options.stats = options.output;
  }
  if (!options.stats_only) check_budget(options);
  drop_idle_settings(options);
  options = with_default_paths(std::move(options));
  check_files(options, "");
  return options;
}

Options resolve_validation_options(Options options, const std::string& converted_path) {
  if (options.passes.dtype == DType::undefined) options.passes.dtype = DType::fp32;
  // A recipe that is shared with the conversion may hold these.
  options.output = options.stats = options.save_config = "";
  options.validate = true;
  options.stats_only = false;
  check_budget(options);
  check_files(options, converted_path);
  return options;
}

}  // namespace mpconvert
