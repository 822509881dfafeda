#include "data/decoder.h"

#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "data/fill_inputs.h"

namespace mpconvert {
namespace {

constexpr std::string_view kPresent = "present", kPast = "past_key_values";

bool has_input(const Model& model, FunctionRef<bool(const std::string&)> matches) {
  return std::ranges::any_of(model.graph->inputs(), [&](const Value* input) { return matches(input->name); });
}

bool is_token_input(const std::string& name) { return name == "input_ids" || name == "decoder_input_ids"; }

Feed encode(const RunnableModel& encoder, const Feed& feed) {
  const Feed outputs = encoder.run(feed);
  const auto states = outputs.find("last_hidden_state");
  Feed context{{"encoder_hidden_states",
                states == outputs.end() ? outputs.at(encoder.model->graph->outputs()[0]->name) : states->second}};
  const Tensor& hidden = context.begin()->second;
  const Shape tokens = {hidden.dim(0), hidden.dim(1)};
  const auto mask = feed.find("attention_mask");
  const bool has_mask = mask != feed.end() && mask->second.shape() == tokens;
  context["encoder_attention_mask"] =
      has_mask ? mask->second : Tensor::from(tokens, std::vector<int64_t>(element_count(tokens), 1));
  return context;
}

// A merged decoder hands back the cache of cross-attention at its first step only.
void keep_cache(const Feed& outputs, bool is_first_step, Feed& context) {
  for (const auto& [name, tensor] : outputs) {
    if (!name.starts_with(kPresent) || (!is_first_step && name.find(".encoder.") != std::string::npos)) continue;
    context[cat(kPast, name.substr(kPresent.size()))] = tensor;
  }
}

std::vector<float> last_logits(const Feed& outputs) {
  const Tensor& logits = outputs.at("logits");
  if (logits.size() == 0 || logits.dim(-1) < 2) throw InputError("the decoder's logits are ", logits);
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

}  // namespace

DecoderForm decoder_form(const Model& model) {
  const bool has_logits = std::ranges::count(model.graph->outputs(), "logits", &Value::name) > 0;
  if (!has_logits || !has_input(model, &is_token_input)) return DecoderForm::none;
  if (has_input(model, [](const std::string& name) { return name == "use_cache_branch"; })) return DecoderForm::merged;
  if (has_input(model, [](const std::string& name) { return name.starts_with(kPast); })) return DecoderForm::with_cache;
  const ModelFolder folder(model);
  return reads_encoder(model) || folder.has_architecture("ForCausalLM") || folder.has_architecture("LMHeadModel")
             ? DecoderForm::uncached
             : DecoderForm::none;
}

bool reads_encoder(const Model& model) {
  return has_input(model, [](const std::string& name) {
    return name == "encoder_hidden_states" || (name.starts_with(kPast) && name.find(".encoder.") != std::string::npos);
  });
}

Feed decoder_feed(const DecoderStep& step, const std::vector<ModelInput>& inputs) {
  Feed feed;
  for (const ModelInput& input : inputs) {
    if (is_token_input(input.name))
      feed[input.name] = cast(Tensor::from({1, std::ssize(step.tokens)}, step.tokens), input.dtype());
    if (const auto known = step.context.find(input.name); known != step.context.end())
      feed[input.name] = cast(known->second, input.dtype());
  }
  for (const ModelInput& input : inputs) {
    if (!feed.contains(input.name) && !can_be_filled(input))
      throw missing_input_error(input, "only tokens, an encoder's states and a cache");
  }
  fill_inputs(feed, inputs);
  return feed;
}

Feed RunnableModel::run(Feed feed) const {
  for (const ModelInput& input : inputs) {
    if (const auto given = feed.find(input.name); given != feed.end())
      given->second = cast(given->second, input.dtype());
  }
  const std::vector<Datum> results = runner->run(feed, 0);
  Feed outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs[model->graph->outputs()[i]->name] = results[i].tensor;
  return outputs;
}

GeneratedText TextGenerator::generate(const Prompt& prompt, const GeneratedText* compared_with) const {
  GeneratedText text{.start = prompt.tokens};
  DecoderStep step{{}, encoder ? encode(*encoder, prompt.encoder_feed) : Feed{}};
  for (int64_t& token : text.start) {
    if (token < 0) token = choose(last_logits(first_step.run(decoder_feed(step, first_step.inputs)))).best;
    step.tokens.push_back(token);
  }
  const bool has_cache = std::ranges::count(later_steps.inputs, InputRole::cache, &ModelInput::role) > 0;
  bool agrees = compared_with && compared_with->start == text.start;
  for (int64_t count = 0; count < prompt.most_new_tokens; ++count) {
    if (!compared_with) text.steps.push_back(step);
    const RunnableModel& decoder = count == 0 ? first_step : later_steps;
    const Feed outputs = decoder.run(decoder_feed(step, decoder.inputs));
    std::vector<float> logits = last_logits(outputs);
    suppress(special.suppressed, logits);
    if (count == 0) suppress(special.suppressed_first, logits);
    const int64_t token = text.choices.emplace_back(choose(logits)).best;
    if (agrees) {
      const GeneratedText::Choice& theirs = compared_with->choices.at(count);
      text.margin_shifts.push_back(logits.at(theirs.best) - logits.at(theirs.second) - theirs.margin);
      agrees = token == theirs.best;
    }
    if (std::ranges::count(special.ends, token) > 0) break;
    text.tokens.push_back(token);
    if (has_cache) {
      keep_cache(outputs, count == 0, step.context);
      step.tokens.clear();
    }
    step.tokens.push_back(token);
  }
  return text;
}

}  // namespace mpconvert
