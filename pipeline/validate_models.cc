#include "pipeline/validate_models.h"

#include <algorithm>
#include <future>

#include "core/error.h"
#include "core/file_kind.h"
#include "core/log.h"
#include "core/mapped_file.h"
#include "core/stage.h"
#include "core/warning_record.h"
#include "graph/onnx_io.h"
#include "graph/onnx_tools.h"
#include "graph/schema.h"
#include "options/check_against_model.h"
#include "options/check_options.h"
#include "passes/half/slots.h"
#include "pipeline/cover_domain.h"
#include "pipeline/folder/convert_folder.h"
#include "pipeline/observe.h"
#include "pipeline/open_model.h"
#include "pipeline/process_settings.h"
#include "pipeline/prove.h"
#include "pipeline/time_ends.h"
#include "pipeline/use_recording.h"
#include "report/describe_plan.h"
#include "targets/saturation/saturation.h"
#include "validation/count_work.h"
#include "validation/first_fault.h"
#include "validation/layer_errors.h"

namespace mpconvert {
namespace {

// How much a model has of each type: one for each value, and the elements of constants.
std::map<DType, int64_t> count_types(const Model& model) {
  std::map<DType, int64_t> counts;
  for (const Value* value : model.graph->all_values()) {
    counts[value->dtype()] += value->constant ? value->constant->size() : 1;
  }
  // ONNX Runtime's own operators hold narrow codes as bytes.
  for (const Node* node : model.graph->all_nodes())
    counts[DType::int4] += node->domain == kMicrosoftDomain && node->integer("bits", 8) < 8;
  return counts;
}

bool was_converted_to(const Model& model, DType format) {
  return std::ranges::any_of(model.metadata, [&](const auto& entry) {
    return (entry.first == "mpconvert.dtype" || entry.first == "mpconvert.weights_dtype") &&
           entry.second == format_name(format);
  });
}

// The narrowest type that the conversion has added, or that ours was asked for.
DType narrowest_type(const Model& original, const Model& converted) {
  std::map<DType, int64_t> before = count_types(original), after = count_types(converted);
  after[DType::int4] += after[DType::uint4] - before[DType::uint4];
  for (const NumberFormat& format : number_formats()) {
    if (after[format.element] > before[format.element] || was_converted_to(converted, format.element))
      return format.element;
  }
  return DType::fp32;
}

// Of the original's float weights, the part that is no longer stored in 32 bits.
double reduced_weight_share(const Model& original, const Model& converted) {
  double all = 0, wide = 0;
  for (const Value* value : original.graph->all_values()) {
    if (value->constant && is_compute_float(value->dtype())) all += static_cast<double>(value->constant->byte_size());
  }
  for (const Value* value : converted.graph->all_values()) {
    if (value->constant && value->dtype() == DType::fp32) wide += static_cast<double>(value->constant->byte_size());
  }
  return all > 0 ? std::max(1 - wide / all, 0.0) : 0;
}

std::vector<std::string> sorted_names(const std::vector<Value*>& values) {
  std::vector<std::string> names;
  for (const Value* value : values) names.push_back(quote(value->name));
  std::sort(names.begin(), names.end());
  return names;
}

FileReport describe_file(const std::string& path, const Model& model) {
  FileReport file{path, hash_model_files(model), 0, model.opset()};
  for (const auto& mapped : model.files) file.bytes += mapped->bytes().size();
  return file;
}

class Comparison {
 public:
  Comparison(const Options& options, const std::string& converted_path)
      : report_{.options = with_recordings(resolve_validation_options(options, converted_path))} {
    apply_process_settings(options_);
    original_ = open_model(options_);
    converted_ = open_model(converted_path);
    overlook_inherited_arithmetic(original_, report_.options.run);
    check_against_model(options_, original_);
    check_against_model(options_, converted_);
    check_interfaces(converted_path);
    report_.converted.path = converted_path;
    report_.budget =
        complete_budget(options_.budget, default_budget(narrowest_type(original_, converted_), *original_.signature));
    prover_.emplace(original_, report_);
  }

  Report run() {
    auto files = std::async(std::launch::async, [&, path = report_.converted.path] {
      return std::pair(describe_file(options_.model, original_), describe_file(path, converted_));
    });
    const Stage shown("validate");
    const double start = now_seconds();
    work_ = work_per_sample(converted_, nullptr);
    try {
      compare();
    } catch (const UnsupportedError& error) {
      validation_ = {.reason = error.what()};
      report_.evidence = Evidence::none;
      prover_->judge_without_interpreter(converted_, {.from_file = true});
    }
    report_.timings.emplace_back("validate", now_seconds() - start);
    describe_nodes();
    if (const std::string fault = find_onnx_fault(converted_); !fault.empty() && find_onnx_fault(original_).empty()) {
      validation_.fail(cat("the converted model fails ONNX's full check: ", fault));
    }
    check_share(report_);
    prover_->conclude(converted_);
    std::tie(report_.original, report_.converted) = files.get();
    return std::move(report_);
  }

 private:
  void check_interfaces(const std::string& converted_path) {
    const auto refuse = [&](std::string_view what, const auto& own, const auto& wanted) {
      throw InputError(quote(converted_path), " is no conversion of ", quote(options_.model), ": its ", what, " are ",
                       join(own), ", not ", join(wanted));
    };
    const auto inputs = sorted_names(converted_.graph->required_inputs());
    const auto original_inputs = sorted_names(original_.graph->required_inputs());
    if (inputs != original_inputs) refuse("inputs", inputs, original_inputs);
    const auto outputs = sorted_names(converted_.graph->outputs());
    const auto original_outputs = sorted_names(original_.graph->outputs());
    if (std::includes(outputs.begin(), outputs.end(), original_outputs.begin(), original_outputs.end())) return;
    if (outputs.size() != original_outputs.size()) refuse("outputs", outputs, original_outputs);
    report_.warnings.emplace_back("the outputs have other names, so those are compared by position");
  }

  SampleSplit open_inputs() {
    const WarningRecord logged;
    SampleSplit samples = samples_to_judge(options_, original_);
    for (auto* list : {&report_.warnings, &report_.options.warnings})
      list->insert(list->end(), logged.warnings.begin(), logged.warnings.end());
    report_.evidence = samples.evidence;
    report_.budget.task = samples.task;
    check_stated_axes(options_, original_, report_.warnings);
    cover_domain(options_, original_, samples, &converted_);
    report_.domain = samples.domain;
    return samples;
  }

  void compare() {
    const double start = now_seconds();
    const SampleSplit split = open_inputs();
    const DatasetPtr samples = with_ends(split.working, split.ends);
    for (const Model* model : {&original_, &converted_}) {
      if (const std::vector<std::string> missing = find_unsupported(*model); !missing.empty()) {
        throw UnsupportedError("the interpreter lacks ", join(missing, "; "));
      }
    }
    const Reference reference(original_, samples, options_.run, report_.budget);
    validation_ = reference.judge(converted_);
    if (validation_.outputs.empty()) return;

    DatasetPtr few = samples_for_layers(split, work_per_sample(original_, nullptr));
    try {
      work_ = count_work(converted_, *few, options_.run);
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the verdict says so, and the shapes give the work
    }
    // An overflow may show on any one sample.
    if (validation_.verdict == Verdict::fail) few = subset(samples, validation_.worst_samples);
    validation_.layers =
        compare_layers(original_, converted_, *few, options_.run, /*loaded=*/validation_.verdict == Verdict::fail);
    attribute_errors(original_, original_, validation_.layers);
    validation_.layer_sample_count = few->size();
    if (validation_.verdict == Verdict::fail) {
      if (const LayerResult* layer = find_first_fault(original_, validation_)) {
        validation_.reason += cat("; it first goes wrong at ", describe_layer(*layer));
      }
    }
    if (validation_.min_sqnr_db() > -kSqnrLimitDb) {
      saturating_ = check_saturation(converted_, target_profile(options_.passes.target), reference, options_.run,
                                     validation_, report_.warnings);
    }
    if (RuntimeJudge* runtime = prover_->runtime()) {
      const Validation there =
          runtime->judge(reference, converted_, prover_->samples_to_run(*samples), validation_, {.from_file = true});
      validation_ = worse_of(std::move(validation_), there);
      std::optional<Speed> speed = prover_->time_last(*samples, validation_);
      if (speed) time_ends(*runtime, *samples, options_, now_seconds() - start, validation_, *speed);
      prover_->record(there, speed);
    }
  }

  void describe_nodes() {
    double all = 0, reduced = 0;
    for (const Node* node : converted_.graph->all_nodes()) {
      NodeReport& entry = report_.nodes.emplace_back(node->name, node->op_type);
      entry.format = Scheme{.activations = quantized_format(*node), .compute = native_dtype(*node)}.format();
      entry.reason = "as the converted model has it";
      if (const auto found = saturating_.find(node->name); found != saturating_.end()) {
        entry.reason = cat("saturates without VNNI, which leaves its result at ", fixed(found->second, 1), " dB");
      }
      entry.multiply_adds = work_.contains(node->name) ? work_.at(node->name) : 0;
      all += static_cast<double>(entry.multiply_adds);
      if (has_scales(entry.format) || is_half(entry.format)) reduced += static_cast<double>(entry.multiply_adds);
    }
    report_.multiply_add_share = all > 0 ? reduced / all : 0;
    report_.weight_share = reduced_weight_share(original_, converted_);
    report_.share = reduced > 0 ? report_.multiply_add_share : report_.weight_share;
  }

  Report report_;
  const Options& options_ = report_.options;
  Validation& validation_ = report_.validation;
  Model original_, converted_;
  std::optional<Prover> prover_;
  WorkTable work_;                            // of the converted model, for one sample
  std::map<std::string, double> saturating_;  // the SQNR that saturation leaves each node with
};

}  // namespace

Report validate_models(const Options& options, const std::string& converted_path) {
  if (is_folder(options.model)) return validate_folders(options, converted_path, validate_models);
  Report report = Comparison(options, converted_path).run();
  report.budget.task.reset();
  return report;
}

}  // namespace mpconvert
