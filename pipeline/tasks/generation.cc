#include "pipeline/tasks/generation.h"

#include <algorithm>

#include "core/cast.h"
#include "core/hash.h"
#include "data/stored_array.h"
#include "pipeline/open_model.h"
#include "runtime/ort/ort_runner.h"
#include "validation/compare.h"

namespace mpconvert {
namespace {

// Each step reads all weights, so generating costs far more than running a sample.
constexpr size_t kMostPrompts = 128, kStepsKept = 256, kLeastStepsOfEach = 6;
constexpr size_t kMostKeptBytes = 600'000'000;
// An encoder's text ends by itself. A language model goes on from the start of a sample, and may never end.
constexpr int64_t kMostTokens = 128, kPromptTokens = 32, kContinuedTokens = 32;

std::unique_ptr<Runner> make_runner(const std::string& path, const Model& model, const RunSettings& settings,
                                    const Runner* like) {
  if (const auto* runtime = dynamic_cast<const OrtRunner*>(like)) {
    return std::make_unique<OrtRunner>(runtime->process(), path, OrtLoad{.is_trusted = true});
  }
  return std::make_unique<InterpreterRunner>(model, settings);
}

Prompt make_prompt(Feed sample, const TextGenerator& generator) {
  const GenerationTokens& special = generator.special;
  if (generator.encoder) {
    if (sample.begin()->second.dim(0) != 1) throw InputError("generation takes one prompt at a time, not a batch");
    if (special.start.empty()) throw InputError("the folder's config.json gives no decoder_start_token_id");
    return {std::move(sample), special.start, kMostTokens};
  }
  std::vector<int64_t> tokens = to_integers(sample.at(generator.first_step.signature->decoder.tokens));
  tokens.resize(std::min<size_t>(tokens.size(), kPromptTokens));
  return {{}, std::move(tokens), kContinuedTokens};
}

std::string hash_of(const Feed& feed) {
  Sha256 hash;
  for (const auto& [name, tensor] : feed)
    hash.update({reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
  return hash.finish();
}

// Steps share most of their tensors.
size_t bytes_held(const ReferenceText& reference) {
  std::map<const std::byte*, size_t> tensors;
  for (const DecoderStep& step : reference.text.steps) {
    for (const auto& [name, tensor] : step.context) tensors[tensor.bytes()] = tensor.byte_size();
  }
  size_t bytes = 1;
  for (const auto& [address, size] : tensors) bytes += size;
  return bytes;
}

class DecoderSamples : public Dataset {
 public:
  DecoderSamples(const ReferenceTexts& texts, const Model& decoder, FirstStep first_step)
      : signature_(signature_of(decoder)), first_step_(first_step) {
    for (const auto& reference : texts) {
      const size_t end = signature_->decoder.form == Decoder::Form::uncached ? 1 : reference->text.steps.size();
      for (size_t step = first_step == FirstStep::none ? 1 : 0; step < end; ++step)
        samples_.emplace_back(reference, step);
    }
    if (samples_.empty()) throw InputError("the original ends every text at once, so it takes no step with a cache");
  }

  size_t size() const override { return samples_.size(); }
  std::string name(size_t index) const override {
    return cat(samples_.at(index).first->name,
               samples_[index].second ? ", a step with a cache" : ", the generated text");
  }
  Feed load(size_t index) const override {
    const GeneratedText& text = samples_.at(index).first->text;
    DecoderStep step = text.steps[samples_[index].second];
    if (samples_[index].second == 0 && first_step_ == FirstStep::whole_text)
      step.tokens.insert(step.tokens.end(), text.tokens.begin(), text.tokens.end());
    return decoder_feed(step, *signature_);
  }

 private:
  std::shared_ptr<const Signature> signature_;
  FirstStep first_step_;
  std::vector<std::pair<std::shared_ptr<const ReferenceText>, size_t>> samples_;
};

}  // namespace

OpenedModel::OpenedModel(const std::string& path, const RunSettings& settings, const Runner* like)
    : model(open_model(path)), runner(make_runner(path, model, settings, like)), runnable(model, *runner) {}

ReferenceTexts GenerationCache::texts(const ModelFamily& family, const Dataset& prompts, const RunSettings& settings) {
  const ModelFamily files = family.quickest();
  const GenerationTokens special = ModelFolder(files.first_step).generation_tokens();
  std::map<std::string, OpenedModel> models;
  const auto opened = [&](const std::string& path) -> const RunnableModel& {
    return models.try_emplace(path, path, strict(settings)).first->second.runnable;
  };
  const TextGenerator generator{files.encoder.empty() ? nullptr : &opened(files.encoder), opened(files.first_step),
                                opened(files.later_steps), special};
  const size_t steps = std::max(kStepsKept / std::min(prompts.size(), kMostPrompts), kLeastStepsOfEach);
  const auto texts_of = [&](const std::vector<size_t>& indices) {
    ReferenceTexts found;
    std::vector<std::shared_ptr<ReferenceText>> fresh;
    std::vector<Prompt> asked;
    for (const size_t index : indices) {
      const std::string name = prompts.name(index);
      Feed sample = prompts.load(index);
      // A pair of texts, or a batch that was split, has one name for several samples.
      auto& known = texts_[cat(files.first_step, '\n', name, '\n', hash_of(sample))];
      if (!known) {
        asked.push_back(in_file(quote(name), [&] { return make_prompt(std::move(sample), generator); }));
        known = fresh.emplace_back(std::make_shared<ReferenceText>(name, asked.back()));
      }
      found.push_back(known);
    }
    std::vector<GeneratedText> generated =
        in_file("generating with the original", [&] { return generator.record(asked, steps); });
    for (size_t i = 0; i < fresh.size(); ++i) fresh[i]->text = std::move(generated[i]);
    return found;
  };
  const size_t count = std::clamp<size_t>(kMostKeptBytes / bytes_held(*texts_of({0})[0]), 2, kMostPrompts);
  return texts_of(choose_indices(prompts.size(), count, 0));
}

DatasetPtr decoder_samples(const ReferenceTexts& texts, const Model& decoder, FirstStep first_step) {
  return std::make_shared<DecoderSamples>(texts, decoder, first_step);
}

}  // namespace mpconvert
