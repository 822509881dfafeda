// Greedy generation with a decoder, in the forms that exporters write.
#pragma once

#include "data/hugging_face/model_folder.h"
#include "data/model_inputs.h"
#include "runtime/runner.h"

namespace mpconvert {

// Only the files beside it show whether a decoder with a cache and no encoder is meant for the first step too.
enum class DecoderForm : uint8_t {
  none,        // it is no decoder
  uncached,    // takes all tokens so far
  with_cache,  // takes the new tokens and the cache
  merged,      // has both, behind a switch
};
DecoderForm decoder_form(const Model& model);
// Whether it attends to an encoder's states.
bool reads_encoder(const Model& model);

// What a step is fed, under no model's names yet.
struct DecoderStep {
  std::vector<int64_t> tokens;
  Feed context;  // the encoder's states and mask, and the cache
};

// Under the decoder's names, with its masks, positions and switch.
Feed decoder_feed(const DecoderStep& step, const std::vector<ModelInput>& inputs);

// A model and what runs it. Both must outlive this.
struct RunnableModel {
  RunnableModel(const Model& loaded, const Runner& its_runner)
      : model(&loaded), runner(&its_runner), inputs(describe_inputs(loaded)) {}
  // The outputs by name.
  Feed run(Feed feed) const;

  const Model* model;
  const Runner* runner;
  std::vector<ModelInput> inputs;
};

struct Prompt {
  Feed encoder_feed;            // empty without an encoder
  std::vector<int64_t> tokens;  // that the decoder starts from; -1 leaves one to it
  int64_t most_new_tokens = 0;
};

struct GeneratedText {
  // The best token, the runner-up, and the gap between their logits.
  struct Choice {
    int64_t best, second;
    float margin;
  };
  std::vector<int64_t> start, tokens;
  std::vector<Choice> choices;
  std::vector<DecoderStep> steps;  // if there is no text to compare with
  // If there is: by how much each of its margins has moved, up to the first token that differs.
  std::vector<float> margin_shifts;
};

struct TextGenerator {
  const RunnableModel* encoder;  // null if there is none
  const RunnableModel &first_step, &later_steps;
  const GenerationTokens& special;

  GeneratedText generate(const Prompt& prompt, const GeneratedText* compared_with = nullptr) const;
};

}  // namespace mpconvert
