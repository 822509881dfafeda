// Greedy generation.
#pragma once

#include "data/decoder.h"

namespace mpconvert {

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
  std::vector<DecoderStep> steps;
  std::vector<float> margin_shifts;
};

// Each step reads all weights, so texts are generated in batches where the decoder allows it.
struct TextGenerator {
  const RunnableModel* encoder;  // null if there is none
  const RunnableModel &first_step, &later_steps;
  const GenerationTokens& special;

  // Each text has its first step, and up to `steps` others that are spread over it.
  std::vector<GeneratedText> record(const std::vector<Prompt>& prompts, size_t steps) const;
  // Each text says by how much the original's margins have moved, up to the first token that differs.
  std::vector<GeneratedText> compare(const std::vector<Prompt>& prompts,
                                     const std::vector<const GeneratedText*>& originals) const;
};

}  // namespace mpconvert
