// Text that the original generates from the user's prompts: a decoder's samples, and what its edit rate is held to.
#pragma once

#include "data/dataset.h"
#include "data/text_generator.h"
#include "options/options.h"
#include "pipeline/tasks/model_family.h"
#include "validation/task_judge.h"

namespace mpconvert {

// A model file, ready to run: in ONNX Runtime if `like` is one of its runners, else in the interpreter.
struct OpenedModel {
  OpenedModel(const std::string& path, const RunSettings& settings, const Runner* like = nullptr);

  Model model;
  std::unique_ptr<Runner> runner;
  RunnableModel runnable;
};

struct ReferenceText {
  std::string name;  // of the prompt
  Prompt prompt;
  GeneratedText text;
};
using ReferenceTexts = std::vector<std::shared_ptr<const ReferenceText>>;

// The original's texts, by prompt. The models of one folder share them, as generating is the costly part.
class GenerationCache {
 public:
  // For a spread of `prompts`, which are samples of the encoder, or else of the first step.
  ReferenceTexts texts(const ModelFamily& family, const Dataset& prompts, const RunSettings& settings);

 private:
  std::map<std::string, std::shared_ptr<const ReferenceText>> texts_;
};

// A decoder is causal, so one run on the whole text computes what each step did.
enum class FirstStep : uint8_t { none, as_generated, whole_text };
// Real steps for a decoder: each text's first, and single tokens behind their cache if it has one.
DatasetPtr decoder_samples(const ReferenceTexts& texts, const Model& decoder, FirstStep first_step);

}  // namespace mpconvert
