#include "pipeline/samples.h"

#include <algorithm>

#include "core/hash.h"
#include "data/sample_files.h"
#include "pipeline/folder/folder_context.h"
#include "pipeline/open_model.h"
#include "pipeline/tasks/edit_rate_judge.h"
#include "pipeline/tasks/metric_command.h"

namespace mpconvert {
namespace {

// A quarter of these is three, the fewest whose 95% interval says anything.
constexpr size_t kLeastToHoldOut = 12;
// In fewer texts one word decides the edit rate, so all of the user's samples are generated from.
constexpr size_t kLeastTexts = 8;

DatasetPtr at_most(const DatasetPtr& samples, const Options& options) {
  if (options.max_examples <= 0) return samples;
  return subset(samples, choose_indices(samples->size(), options.max_examples, options.synthetic.seed));
}

// Whether the data are arrays with a decoder's own encoder states or cache, rather than prompts to generate from.
bool holds_decoder_inputs(const std::string& path, const Options& options, const Model& model) {
  try {
    const FileFormat format = find_sample_files(path, describe_inputs(model), 0)[0].files[0].format;
    if (format == FileFormat::text || format == FileFormat::picture || format == FileFormat::sound) return false;
    return std::ranges::any_of(open_dataset(path, model, options.images, options.inputs)->load(0),
                               [](const auto& entry) {
                                 return (entry.first == "encoder_hidden_states" || entry.first.starts_with("past_")) &&
                                        entry.second.size() > 0;
                               });
  } catch (const InputError&) {
    return false;
  }
}

// The user's files become the model's samples directly, or as prompts that its family generates from.
class SampleSource {
 public:
  SampleSource(const Options& options, const Model& model)
      : options_(options),
        model_(model),
        path_(options.data.empty() ? options.eval_data : options.data),
        folder_(options.folder ? options.folder : std::make_shared<FolderContext>()),
        family_(path_.empty() ? std::nullopt : ModelFamily::of(options.model, model)) {
    if (!family_ || options.model == family_->encoder) return;
    const bool needs_steps =
        !family_->encoder.empty() || family_->first_step != options.model || decoder_form(model) == DecoderForm::merged;
    if (needs_steps && holds_decoder_inputs(path_, options, model)) {
      family_.reset();
    } else if (needs_steps) {
      prompted_ = open_model(family_->encoder.empty() ? family_->first_step : family_->encoder);
    }
  }

  // Prompts, where the model's samples are generated. `is_limited`: at_most() will choose from them.
  DatasetPtr open(const std::string& path, bool is_labelled, bool is_limited = false) const {
    if (path.empty()) return synthetic_dataset(prompted_ ? *prompted_ : model_, options_.synthetic, options_.inputs);
    InputSettings inputs = options_.inputs;
    inputs.samples_used = is_limited && options_.metric_command.empty() ? options_.max_examples : 0;
    const DatasetPtr samples = open_dataset(path, prompted_ ? *prompted_ : model_, options_.images, inputs);
    if (!is_labelled || options_.labels.empty()) return samples;
    return with_labels(samples, options_.labels, ModelFolder(model_).class_names());
  }

  DatasetPtr model_samples(const DatasetPtr& opened) const {
    if (!prompted_ || !opened) return opened;
    const bool starts_texts = family_->first_step == options_.model;
    return decoder_samples(texts_of(*opened), model_, starts_texts ? FirstStep::whole_text : FirstStep::none);
  }

  // A merged decoder generates all but one token with its cache. Whole texts would outweigh those steps.
  DatasetPtr steps_as_generated(const DatasetPtr& opened) const {
    if (!prompted_ || !options_.budget.all.max_edit_rate || decoder_form(model_) != DecoderForm::merged) return nullptr;
    return decoder_samples(texts_of(*opened), model_, FirstStep::as_generated);
  }

  // The user's command expects all samples, in their places. Texts are generated from the judged ones alone.
  std::shared_ptr<const TaskJudge> task(const DatasetPtr& all, const DatasetPtr& judged) const {
    if (!options_.validate || options_.stats_only) return nullptr;
    if (!options_.metric_command.empty()) return metric_command_judge(options_, model_, model_samples(all));
    const bool suits = prompted_ && !family_->encoder.empty();
    if (!family_ || !(suits || options_.budget.all.max_edit_rate)) return nullptr;
    return edit_rate_judge(options_, *family_, texts_of(*judged), folder_);
  }

 private:
  ReferenceTexts texts_of(const Dataset& prompts) const {
    return folder_->generations.texts(*family_, prompts, options_.run);
  }

  const Options& options_;
  const Model& model_;
  std::string path_;
  std::shared_ptr<FolderContext> folder_;
  std::optional<ModelFamily> family_;
  std::optional<Model> prompted_;  // the model that reads the prompts, if the samples are generated
};

SampleSplit hold_out(const DatasetPtr& samples, const Options& options) {
  if (options.data.empty()) return {samples, nullptr, Evidence::synthetic};
  const bool judges = options.validate && !options.stats_only;
  if (!judges || samples->size() < kLeastToHoldOut) return {samples, nullptr, Evidence::calibration_samples};
  const std::vector<size_t> held_out = choose_indices(samples->size(), samples->size() / 4, options.synthetic.seed + 1);
  std::vector<size_t> working;
  for (size_t index = 0; index < samples->size(); ++index) {
    if (!std::binary_search(held_out.begin(), held_out.end(), index)) working.push_back(index);
  }
  return {subset(samples, working), subset(samples, held_out), Evidence::held_out_samples, samples};
}

}  // namespace

DatasetPtr open_samples(const Options& options, const Model& model) {
  const SampleSource source(options, model);
  return source.model_samples(source.open(options.data, true));
}

std::string fingerprint(const Dataset& samples) {
  Sha256 hash;
  for (size_t index = 0; index < samples.size(); ++index) {
    const std::string name = samples.name(index);
    hash.update(name.substr(name.rfind('/') + 1) + '\n');
  }
  // Folders of 000.npz, 001.npz… differ only in their contents.
  for (const auto& [input, tensor] : samples.load(0))
    hash.update({reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
  return hash.finish();
}

SampleSplit split_samples(const Options& options, const Model& model) {
  const SampleSource source(options, model);
  // The labels belong to the samples that are judged.
  const DatasetPtr all = source.open(options.data, options.eval_data.empty(), true);
  const DatasetPtr chosen = options.data.empty() ? all : at_most(all, options);
  SampleSplit split = options.eval_data.empty()
                          ? hold_out(chosen, options)
                          : SampleSplit{chosen, source.open(options.eval_data, true), Evidence::eval_data};
  const bool has_few = options.eval_data.empty() && (!split.verdict || split.verdict->size() < kLeastTexts);
  split.task = source.task(options.eval_data.empty() ? all : split.verdict, has_few ? chosen : split.verdict);
  split.for_search = source.steps_as_generated(split.working);
  split.working = source.model_samples(split.working);
  split.verdict = source.model_samples(split.verdict);
  // The search measures single runs, so a task or a stream needs a verdict of its own.
  if (!split.verdict && (split.task || !options.inputs.carries.empty())) split.verdict = split.working;
  return split;
}

SampleSplit samples_to_judge(const Options& options, const Model& model) {
  const SampleSource source(options, model);
  const std::string& path = options.eval_data.empty() ? options.data : options.eval_data;
  const DatasetPtr all = source.open(path, true, true), chosen = at_most(all, options);
  return {.working = source.model_samples(chosen),
          .evidence = path.empty() ? Evidence::synthetic : Evidence::eval_data,
          .task = source.task(all, chosen)};
}

}  // namespace mpconvert
