// A decoder, in the forms that exporters write.
#pragma once

#include "data/hugging_face/model_folder.h"
#include "data/model_inputs.h"
#include "runtime/runner.h"

namespace mpconvert {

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
  std::vector<int64_t> tokens;  // row by row
  Feed context;                 // the encoder's states and mask, and the cache
  int64_t rows = 1;
};

// Under the decoder's names, with its masks, positions and switch.
Feed decoder_feed(const DecoderStep& step, const std::vector<ModelInput>& inputs);

// Puts the cache that a step gave into the context of the next.
void keep_cache(const Feed& outputs, bool is_first_step, Feed& context);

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

}  // namespace mpconvert
