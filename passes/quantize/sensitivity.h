// How much the rounding of each layer changes a language model's predictions.
#pragma once

#include <map>

#include "passes/quantize/qronos.h"

namespace mpconvert {

// Each is the KL divergence that one change alone causes.
struct Sensitivity {
  double of_codes = 0;                  // reading the codes in place of the weights: measured
  std::map<int64_t, double> of_inputs;  // rounding the inputs to 8 bits in blocks of this size: scaled from that
};

// `layers` have packed codes, are in running order, and may be lookups too. Each costs a run of the samples from its
// node to the end. Empty if the time runs out.
std::vector<Sensitivity> measure_sensitivities(const Model& model, std::span<const CodedLayer> layers,
                                               const std::vector<Feed>& samples, std::span<const int64_t> blocks,
                                               const RunSettings& run);

}  // namespace mpconvert
