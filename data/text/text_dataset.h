// Samples from text, tokenized as the model's own tokenizer does it.
#pragma once

#include "data/dataset.h"
#include "data/hugging_face/model_folder.h"
#include "data/sample_files.h"

namespace mpconvert {

DatasetPtr text_dataset(const std::vector<FileGroup>& groups, const Model& model, const std::vector<ModelInput>& inputs,
                        const ModelFolder& tokenizer_folder, const InputSettings& settings);

// Whether its logits at each token are about the next one: it has a key-value cache, or its config.json says so.
bool predicts_next_token(const Model& model);

}  // namespace mpconvert
