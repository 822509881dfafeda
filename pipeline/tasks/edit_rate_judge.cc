#include "pipeline/tasks/edit_rate_judge.h"

#include <unistd.h>

#include <cmath>

#include "core/log.h"
#include "data/hugging_face/processor.h"
#include "validation/compare.h"
#include "validation/metrics/tokens.h"

namespace mpconvert {
namespace {

// Margins below this, in logits, show how densely they lie near zero, where noise flips a choice.
constexpr double kNearTie = 1;
// The edits that a flip causes, for each token from it to the end. Fitted to flan-t5-small's translations.
constexpr double kEditsPerToken = 0.35;
// The part of the edit rate that an encoder may cause, and the least part of the noise power that a decoder may add.
constexpr double kEncoderPart = 0.5, kLeastOwnPower = 0.25;

// Few texts give a noisy edit rate, and many changed tokens a saturated one. The search follows a smooth estimate:
// a choice flips with a chance of half the mean shift of its margin, times the density of margins at zero.
// This gives the edit rate for a mean shift of 1.
double edits_per_shift(const ReferenceTexts& texts) {
  double edits = 0, tokens = 0;
  for (const auto& reference : texts) {
    const auto& choices = reference->text.choices;
    for (size_t step = 0; step < choices.size(); ++step) {
      if (choices[step].margin < kNearTie) edits += kEditsPerToken * static_cast<double>(choices.size() - step);
    }
    tokens += static_cast<double>(choices.size());
  }
  return edits / (2 * kNearTie * tokens);
}

class EditRateJudge : public TaskJudge {
 public:
  EditRateJudge(const Options& options, ModelFamily family, ReferenceTexts texts, std::shared_ptr<FolderContext> folder)
      : options_(options),
        family_(std::move(family)),
        texts_(std::move(texts)),
        folder_(std::move(folder)),
        special_(ModelFolder(options.model).generation_tokens()),
        tokenizer_(ModelFolder(options.model).find("tokenizer.json")) {}

  const Metric& metric() const override { return find_metric("max_edit_rate"); }

  TaskScore score(const Model& candidate, const Runner& runner) const override {
    const Rates rates = rates_of(candidate, runner);
    log_detail(cat("generation: edit rate ", rates.measured.value, ", estimated from the margins as ", rates.estimate));
    return {rates.measured, load_of(rates)};
  }

 private:
  struct Rates {
    Measured measured;
    double estimate, words;
  };

  Rates rates_of(const Model& candidate, const Runner& runner) const {
    const std::vector<GeneratedText> generated = generate(candidate, runner);
    std::vector<Tally> edits;
    Tally shifts;
    double words = 0;
    for (size_t i = 0; i < texts_.size(); ++i) {
      edits.push_back(count_edits(words_of(texts_[i]->text), words_of(generated[i])));
      words += edits.back().count;
      for (const float shift : generated[i].margin_shifts) shifts.add(std::abs(shift));
    }
    const std::optional<Measured> rate = pooled_edit_rate(edits);
    if (!rate) throw InputError("the original generates no words from these samples");
    return {*rate, edits_per_shift(texts_) * shifts.total / std::max(shifts.count, 1.0), words};
  }

  // The noises of the family's members add up in power. No decoder can undo the edits that its encoder causes.
  std::optional<double> load_of(const Rates& rates) const {
    if (!options_.budget.all.max_edit_rate || !std::isfinite(rates.estimate)) return std::nullopt;
    // Equal texts may be luck that another runtime does not repeat, so a limit of 0 aims at half an expected edit.
    const double limit = std::max(*options_.budget.all.max_edit_rate, 0.5 / rates.words);
    const bool is_encoder = options_.model == family_.encoder;
    const double allowed = is_encoder ? kEncoderPart * limit : limit, power = allowed * allowed;
    const double others = is_encoder ? 0 : std::pow(others_estimate(), 2);
    const double error_ratio =
        (std::pow(rates.estimate, 2) - others) / std::max(power - others, kLeastOwnPower * power);
    const double measured = rates.measured.value;
    return std::max(error_ratio,
                    measured > allowed ? metric().error_ratio(metric().check("", allowed, {measured})) : 0);
  }

  // For this model's original, among its converted siblings.
  double others_estimate() const {
    const bool has_siblings = !family_.encoder.empty() || family_.first_step != options_.model;
    if (!has_siblings || folder_->converted_folder.empty()) return 0;
    if (!others_estimate_) {
      const OpenedModel original(options_.model, strict(options_.run));
      others_estimate_ = rates_of(original.model, *original.runner).estimate;
    }
    return *others_estimate_;
  }

  std::vector<GeneratedText> generate(const Model& candidate, const Runner& runner) const {
    const RunnableModel own(candidate, runner);
    std::map<std::string, OpenedModel> others;
    const auto member = [&](const std::string& original) -> const RunnableModel& {
      if (original == options_.model) return own;
      const std::string converted = cat(folder_->converted_folder, '/', original.substr(original.rfind('/') + 1));
      const std::string& path =
          !folder_->converted_folder.empty() && access(converted.c_str(), F_OK) == 0 ? converted : original;
      return others.try_emplace(path, path, options_.run, &runner).first->second.runnable;
    };
    const TextGenerator generator{family_.encoder.empty() ? nullptr : &member(family_.encoder),
                                  member(family_.first_step), member(family_.later_steps), special_};
    std::vector<Prompt> prompts;
    std::vector<const GeneratedText*> originals;
    for (const auto& reference : texts_) {
      // A ruined model may never end. Twice the length is an edit rate of 1 already.
      int64_t& most = prompts.emplace_back(reference->prompt).most_new_tokens;
      most = std::min(most, 2 * std::ssize(reference->text.choices));
      originals.push_back(&reference->text);
    }
    return generator.compare(prompts, originals);
  }

  // Without the tokenizer, each token counts as a word.
  std::vector<std::string> words_of(const GeneratedText& text) const {
    try {
      if (!processor_ && !tokenizer_.empty()) processor_ = Processor::shared();
      if (!tokenizer_.empty()) {
        const Json request = {{"job", "decode"}, {"path", ModelFolder(tokenizer_).path()}, {"tokens", text.tokens}};
        return split_words(processor_->ask(request).facts["text"].get<std::string>());
      }
    } catch (const ProcessorMissing& error) {
      log_warning(cat("the edit rate counts tokens, not words: ", error.what()));
      tokenizer_.clear();
    }
    std::vector<std::string> words;
    for (const int64_t token : text.tokens) words.push_back(cat(token));
    return words;
  }

  Options options_;
  ModelFamily family_;
  ReferenceTexts texts_;
  std::shared_ptr<FolderContext> folder_;
  GenerationTokens special_;
  mutable std::optional<double> others_estimate_;
  mutable std::string tokenizer_;
  mutable std::shared_ptr<Processor> processor_;
};

}  // namespace

std::shared_ptr<const TaskJudge> edit_rate_judge(const Options& options, const ModelFamily& family,
                                                 ReferenceTexts texts, std::shared_ptr<FolderContext> folder) {
  return std::make_shared<EditRateJudge>(options, family, std::move(texts), std::move(folder));
}

}  // namespace mpconvert
