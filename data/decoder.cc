#include "data/decoder.h"

#include <algorithm>

#include "core/cast.h"
#include "data/fill_inputs.h"

namespace mpconvert {
namespace {

constexpr std::string_view kPast = "past_key_values";

bool has_input(const Model& model, FunctionRef<bool(const std::string&)> matches) {
  return std::ranges::any_of(model.graph->inputs(), [&](const Value* input) { return matches(input->name); });
}

bool is_token_input(const std::string& name) { return name == "input_ids" || name == "decoder_input_ids"; }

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
      feed[input.name] =
          cast(Tensor::from({step.rows, std::ssize(step.tokens) / step.rows}, step.tokens), input.dtype());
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

// A merged decoder hands back the cache of cross-attention at its first step only.
void keep_cache(const Feed& outputs, bool is_first_step, Feed& context) {
  constexpr std::string_view kPresent = "present";
  for (const auto& [name, tensor] : outputs) {
    if (!name.starts_with(kPresent) || (!is_first_step && mentions(name, {".encoder."}))) continue;
    context[cat("past_key_values", name.substr(kPresent.size()))] = tensor;
  }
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

}  // namespace mpconvert
