// What the rounding of each layer costs a language model, from gradients.
//
// The logits get a random cotangent whose covariance is their Fisher matrix, and one backward pass gives g at every
// layer. An error δ there then causes a KL divergence of about ½ E[(g · δ)²].
#pragma once

#include "passes/plan.h"
#include "passes/quantize/qronos.h"

namespace mpconvert {

// Each is the KL divergence that one change alone causes.
struct KlPrice {
  double of_codes = 0;                  // reading the codes in place of the weights
  std::map<int64_t, double> of_inputs;  // rounding the inputs to 8 bits in blocks of this size

  double of_inputs_in(int64_t block) const {
    const auto found = of_inputs.lower_bound(block);
    return found == of_inputs.end() ? 0 : found->second;
  }
};

// For each of the layers' packed codes, the sum over its readers, which may be lookups too. The codes are first fitted
// roughly, as GPTQ gains far more on some layers than on others. Empty if the time runs out before the first window.
std::map<const QuantizedWeight*, KlPrice> price_layers(const Model& model, std::span<const CodedLayer> layers,
                                                       std::span<const int64_t> blocks, const PlanContext& context);

}  // namespace mpconvert
