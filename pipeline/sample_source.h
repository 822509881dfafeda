// How the user's files become a model's samples: directly, as pictures to prepare, or as prompts to generate from.
#pragma once

#include "data/open_dataset.h"
#include "options/options.h"
#include "pipeline/tasks/generation.h"

namespace mpconvert {

class SampleSource {
 public:
  // Both must outlive this.
  SampleSource(const Options& options, const Model& model);

  // The model that the files are for: the encoder or the first step, where this model's samples are generated.
  const Model& reader() const { return prompted_ ? *prompted_ : model_; }
  // Synthetic inputs for an empty path. `is_limited`: only --max-examples of them will be loaded.
  OpenedData open(const std::string& path, bool is_labelled, bool is_limited = false) const;
  // The same for calibrating and judging: samples of a model with states also make a long stream.
  OpenedData open_streamed(const std::string& path, bool is_labelled, bool is_limited = false) const;
  // The steps that are generated from these prompts, or else the samples themselves. Null stays null.
  DatasetPtr model_samples(const DatasetPtr& opened) const;
  // A merged decoder generates all but one token with its cache, and whole texts would outweigh those steps.
  // Null for other models.
  DatasetPtr steps_as_generated(const DatasetPtr& opened) const;
  // The user's command expects all samples, in their places. Texts are generated from the judged ones alone.
  std::shared_ptr<const TaskJudge> task(const DatasetPtr& all, const DatasetPtr& judged) const;

 private:
  ReferenceTexts texts_of(const Dataset& prompts) const;

  const Options& options_;
  const Model& model_;
  std::shared_ptr<FolderContext> folder_;
  std::optional<ModelFamily> family_;
  std::optional<Model> prompted_;
};

}  // namespace mpconvert
