#include "pipeline/tasks/edit_rate_judge.h"

#include <unistd.h>

#include <cmath>
#include <numbers>

#include "core/log.h"
#include "core/parallel.h"
#include "data/hugging_face/processor.h"
#include "validation/metrics/tokens.h"

namespace mpconvert {
namespace {

// Margins below this, in logits, show how densely they lie near zero, where noise flips a choice.
constexpr double kNearTie = 1;
// After a flip, about this part of the remaining tokens differs.
constexpr double kRestThatDiffers = 0.5;

// Few texts give a noisy edit rate, and many changed tokens a saturated one. The search follows a smooth estimate:
// a choice flips with a chance of half the mean shift of its margin, times the density of margins at zero.
// This gives the edit rate for a mean shift of 1.
double edits_per_shift(const ReferenceTexts& texts) {
  double edits = 0, tokens = 0;
  for (const auto& reference : texts) {
    const auto& choices = reference->text.choices;
    for (size_t step = 0; step < choices.size(); ++step) {
      if (choices[step].margin < kNearTie)
        edits += 1 + kRestThatDiffers * static_cast<double>(choices.size() - 1 - step);
    }
    tokens += static_cast<double>(choices.size());
  }
  return edits / (2 * kNearTie * tokens);
}

class EditRateJudge : public TaskJudge {
 public:
  EditRateJudge(const Options& options, ModelFamily family, ReferenceTexts texts, std::string converted_folder)
      : options_(options),
        family_(std::move(family)),
        texts_(std::move(texts)),
        converted_folder_(std::move(converted_folder)),
        special_(ModelFolder(options.model).generation_tokens()),
        tokenizer_(ModelFolder(options.model).find("tokenizer.json")) {}

  const Metric& metric() const override { return find_metric("max_edit_rate"); }

  TaskScore score(const Model& candidate, const Runner& runner) const override {
    const std::vector<GeneratedText> generated = generate(candidate, runner);
    std::vector<Tally> edits;
    Tally shifts;
    for (size_t i = 0; i < texts_.size(); ++i) {
      edits.push_back(count_edits(words_of(texts_[i]->text), words_of(generated[i])));
      for (const float shift : generated[i].margin_shifts) shifts.add(std::abs(shift));
    }
    const std::optional<Measured> rate = pooled_edit_rate(edits);
    if (!rate) throw InputError("the original generates no words from these samples");
    const double estimate = edits_per_shift(texts_) * shifts.total / std::max(shifts.count, 1.0);
    log_detail(cat("generation: edit rate ", rate->value, ", estimated from the margins as ", estimate));
    return {*rate, load_of(rate->value, estimate)};
  }

 private:
  std::optional<double> load_of(double measured, double estimate) const {
    const double limit = options_.budget.all.max_edit_rate.value_or(0);
    if (limit <= 0 || !std::isfinite(estimate)) return std::nullopt;
    // The noise of an encoder and that of its decoder add up in power, so the encoder gets half.
    const double allowed = options_.model == family_.encoder ? limit / std::numbers::sqrt2 : limit;
    const double own = metric().load(metric().check("", limit, {measured}));
    return std::max(std::pow(estimate / allowed, 2), measured > limit ? std::min(own, 2.0) : 0);
  }

  std::vector<GeneratedText> generate(const Model& candidate, const Runner& runner) const {
    const RunnableModel own(candidate, runner);
    std::map<std::string, OpenedModel> others;
    const auto member = [&](const std::string& original) -> const RunnableModel& {
      if (original == options_.model) return own;
      const std::string converted = cat(converted_folder_, '/', original.substr(original.rfind('/') + 1));
      const std::string& path =
          !converted_folder_.empty() && access(converted.c_str(), F_OK) == 0 ? converted : original;
      return others.try_emplace(path, path, options_.run, &runner).first->second.runnable;
    };
    const TextGenerator generator{family_.encoder.empty() ? nullptr : &member(family_.encoder),
                                  member(family_.first_step), member(family_.later_steps), special_};
    std::vector<GeneratedText> generated(texts_.size());
    Progress progress("generating", std::ssize(texts_));
    parallel_tasks(std::ssize(texts_), [&](int64_t i) {
      // A ruined model may never end. Twice the length is an edit rate of 1 already.
      Prompt prompt = texts_[i]->prompt;
      prompt.most_new_tokens = std::min(prompt.most_new_tokens, 2 * std::ssize(texts_[i]->text.choices));
      generated[i] = generator.generate(prompt, &texts_[i]->text);
      progress.advance();
    });
    return generated;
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
  std::string converted_folder_;
  GenerationTokens special_;
  mutable std::string tokenizer_;
  mutable std::shared_ptr<Processor> processor_;
};

}  // namespace

std::shared_ptr<const TaskJudge> edit_rate_judge(const Options& options, const ModelFamily& family,
                                                 ReferenceTexts texts, const std::string& converted_folder) {
  return std::make_shared<EditRateJudge>(options, family, std::move(texts), converted_folder);
}

}  // namespace mpconvert
