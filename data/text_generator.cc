#include "data/text_generator.h"

#include <algorithm>
#include <limits>

#include "core/cast.h"
#include "core/log.h"
#include "data/dataset.h"
#include "data/fill_inputs.h"

namespace mpconvert {
namespace {

constexpr const char *kStates = "encoder_hidden_states", *kMask = "encoder_attention_mask";
// The caches of cross-attention are many times the size of the encoder's states.
constexpr size_t kMostRows = 16, kMostStateBytes = 8'000'000;

struct Row {
  const Prompt* prompt;
  GeneratedText* text;
  const GeneratedText* original;  // null once the two differ
  Feed context;

  int64_t state_count() const { return context.empty() ? 0 : context.at(kStates).dim(1); }
};

Feed encode(const RunnableModel& encoder, const Feed& feed) {
  const Feed outputs = encoder.run(feed);
  const auto named = outputs.find("last_hidden_state"), mask = feed.find("attention_mask");
  const Tensor& states = named == outputs.end() ? outputs.at(encoder.model->graph->outputs()[0]->name) : named->second;
  const Shape tokens = {1, states.dim(1)};
  const bool has_mask = mask != feed.end() && mask->second.shape() == tokens;
  return {{kStates, states},
          {kMask, has_mask ? mask->second : Tensor::from(tokens, std::vector<int64_t>(tokens[1], 1))}};
}

Tensor row_of(const Tensor& batch, int64_t row) {
  Shape shape = batch.shape();
  const int64_t size = batch.size() / std::exchange(shape.at(0), 1);
  return batch.part(row * size, shape);
}

// Shorter rows are padded with zeros along their second axis.
Tensor stack(const std::vector<Tensor>& rows) {
  const Tensor& longest = *std::ranges::max_element(rows, {}, &Tensor::size);
  Shape shape = longest.shape();
  shape[0] = std::ssize(rows);
  Tensor batch = Tensor::zeros(longest.dtype(), shape);
  for (size_t i = 0; i < rows.size(); ++i) {
    std::copy_n(rows[i].bytes(), rows[i].byte_size(), batch.mutable_bytes() + i * longest.byte_size());
  }
  return batch;
}

std::vector<float> last_logits(const RunnableModel& decoder, const Feed& outputs, int64_t row) {
  const auto found = outputs.find(decoder.signature->decoder.logits);
  if (found == outputs.end()) throw InputError("the decoder has no logits");
  const Tensor& all = found->second;
  if (all.size() == 0 || all.rank() < 2 || all.dim(0) <= row || all.dim(-1) < 2)
    throw InputError("the decoder's logits are ", all);
  const Tensor logits = row_of(all, row);
  return to_floats(logits.part(logits.size() - logits.dim(-1), {logits.dim(-1)}));
}

void suppress(const std::vector<int64_t>& tokens, std::vector<float>& logits) {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < std::ssize(logits)) logits[token] = std::numeric_limits<float>::lowest() / 4;
  }
}

GeneratedText::Choice choose(const std::vector<float>& logits) {
  int64_t best = logits[1] > logits[0], second = 1 - best;
  for (int64_t token = 2; token < std::ssize(logits); ++token) {
    if (logits[token] > logits[second]) second = logits[token] > logits[best] ? std::exchange(best, token) : token;
  }
  return {best, second, logits[best] - logits[second]};
}

// Greedy decoding seldom leaves a loop. Its further turns would take most of the time, and outweigh the other texts.
bool ends_in_a_loop(const std::vector<int64_t>& tokens) {
  constexpr int64_t kLeastRepeated = 8, kTurns = 3;
  for (int64_t period = 1;; ++period) {
    const int64_t repeated = std::max((kTurns - 1) * period, kLeastRepeated);
    if (repeated + period > std::ssize(tokens)) return false;
    if (std::equal(tokens.end() - repeated, tokens.end(), tokens.end() - repeated - period)) return true;
  }
}

// The steps hold views of whole batches until now. What comes from the encoder is the same in all of them.
void thin_steps(GeneratedText& text, size_t count) {
  std::vector<size_t> chosen = choose_indices(text.steps.size() - 1, count, text.choices.back().second);
  for (size_t& index : chosen) ++index;
  chosen.insert(chosen.begin(), 0);
  std::vector<DecoderStep> kept;
  Feed shared;
  for (const size_t index : chosen) {
    for (auto& [name, tensor] : kept.emplace_back(text.steps[index]).context) {
      if (!shared.contains(name) || !mentions(name, {"encoder"})) shared[name] = tensor.clone();
      tensor = shared[name];
    }
  }
  text.steps = std::move(kept);
}

class Generation {
 public:
  Generation(const TextGenerator& models, std::optional<size_t> steps_kept)
      : models_(models),
        steps_kept_(steps_kept),
        has_cache_(std::ranges::count(models.later_steps.signature->inputs, InputRole::cache, &ModelInput::role) > 0) {
    for (const RunnableModel* decoder : {&models.first_step, &models.later_steps}) {
      takes_padding_ &= find_input(decoder->signature->inputs, kMask) != nullptr;
      for (const ModelInput& input : decoder->signature->inputs)
        takes_batches_ &= input.rank() < 2 || input.dim(0).size < 0;
    }
  }

  std::vector<GeneratedText> run(const std::vector<Prompt>& prompts,
                                 const std::vector<const GeneratedText*>& originals) const {
    std::vector<GeneratedText> texts(prompts.size());
    Progress progress("generating", 2 * std::ssize(prompts));
    std::vector<Row> rows;
    for (size_t i = 0; i < prompts.size(); ++i, progress.advance()) {
      begin(rows.emplace_back(&prompts[i], &texts[i], originals.empty() ? nullptr : originals[i]));
    }
    std::ranges::stable_sort(rows, {},
                             [](const Row& row) { return std::pair(row.text->start.size(), row.state_count()); });
    for (auto first = rows.begin(), end = first; first != rows.end(); first = end) {
      for (end = first + 1; end != rows.end() && may_join(*first, *end, end - first);) ++end;
      finish({first, end});
      for (const Row& row : std::span(first, end)) {
        if (steps_kept_) thin_steps(*row.text, *steps_kept_);
        progress.advance();
      }
    }
    return texts;
  }

 private:
  void begin(Row& row) const {
    if (models_.encoder) row.context = encode(*models_.encoder, row.prompt->encoder_feed);
    std::vector<int64_t>& start = row.text->start;
    const RunnableModel& decoder = models_.first_step;
    for (const int64_t token : row.prompt->tokens) {
      start.push_back(
          token >= 0
              ? token
              : choose(last_logits(decoder, decoder.run(decoder_feed({start, row.context}, *decoder.signature)), 0))
                    .best);
    }
    if (row.original && row.original->start != start) row.original = nullptr;
  }

  bool may_join(const Row& first, const Row& next, size_t count) const {
    const size_t bytes = next.context.empty() ? 0 : next.context.at(kStates).byte_size();
    return takes_batches_ && count < kMostRows && (count + 1) * bytes <= kMostStateBytes &&
           first.text->start.size() == next.text->start.size() &&
           (takes_padding_ || first.state_count() == next.state_count());
  }

  // What the decoder is fed of this text now.
  std::vector<int64_t> unread_tokens(const GeneratedText& text) const {
    if (has_cache_ && !text.tokens.empty()) return {text.tokens.back()};
    std::vector<int64_t> tokens = text.start;
    tokens.insert(tokens.end(), text.tokens.begin(), text.tokens.end());
    return tokens;
  }

  // False if that ends the text.
  bool extend(Row& row, std::vector<float> logits) const {
    GeneratedText& text = *row.text;
    suppress(models_.special.suppressed, logits);
    if (text.choices.empty()) suppress(models_.special.suppressed_first, logits);
    const int64_t token = text.choices.emplace_back(choose(logits)).best;
    if (row.original) {
      const GeneratedText::Choice& theirs = row.original->choices.at(text.choices.size() - 1);
      text.margin_shifts.push_back(logits.at(theirs.best) - logits.at(theirs.second) - theirs.margin);
      if (token != theirs.best) row.original = nullptr;
    }
    if (std::ranges::count(models_.special.ends, token) > 0) return false;
    text.tokens.push_back(token);
    return std::ssize(text.tokens) < row.prompt->most_new_tokens && !ends_in_a_loop(text.tokens);
  }

  // Rows leave the batch as their texts end.
  void finish(std::vector<Row> rows) const {
    Feed context;
    for (const auto& entry : rows[0].context) {
      std::vector<Tensor> parts;
      for (const Row& row : rows) parts.push_back(row.context.at(entry.first));
      context[entry.first] = stack(parts);
    }
    for (bool is_first = true; !rows.empty(); is_first = false) {
      DecoderStep step{{}, context, std::ssize(rows)};
      for (int64_t i = 0; i < step.rows; ++i) {
        DecoderStep own{unread_tokens(*rows[i].text)};
        step.tokens.insert(step.tokens.end(), own.tokens.begin(), own.tokens.end());
        if (!steps_kept_) continue;
        for (const auto& [name, tensor] : context) own.context[name] = row_of(tensor, i);
        rows[i].text->steps.push_back(std::move(own));
      }
      const RunnableModel& decoder = is_first ? models_.first_step : models_.later_steps;
      const Feed outputs = decoder.run(decoder_feed(step, *decoder.signature));
      if (has_cache_) keep_cache(*decoder.signature, outputs, is_first, context);
      std::vector<int64_t> going_on;
      std::vector<Row> rest;
      for (int64_t i = 0; i < step.rows; ++i) {
        if (!extend(rows[i], last_logits(decoder, outputs, i))) continue;
        going_on.push_back(i);
        rest.push_back(std::move(rows[i]));
      }
      rows = std::move(rest);
      if (!rows.empty() && std::ssize(rows) < step.rows) keep_rows(going_on, context);
    }
  }

  static void keep_rows(const std::vector<int64_t>& rows, Feed& context) {
    for (auto& [name, tensor] : context) {
      std::vector<Tensor> parts;
      for (const int64_t row : rows) parts.push_back(row_of(tensor, row));
      tensor = stack(parts);
    }
  }

  const TextGenerator& models_;
  std::optional<size_t> steps_kept_;
  bool has_cache_, takes_batches_ = true, takes_padding_ = true;
};

}  // namespace

std::vector<GeneratedText> TextGenerator::record(const std::vector<Prompt>& prompts, size_t steps) const {
  return Generation(*this, steps).run(prompts, {});
}

std::vector<GeneratedText> TextGenerator::compare(const std::vector<Prompt>& prompts,
                                                  const std::vector<const GeneratedText*>& originals) const {
  return Generation(*this, std::nullopt).run(prompts, originals);
}

}  // namespace mpconvert
