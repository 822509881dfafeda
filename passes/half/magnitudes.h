#pragma once

#include <cmath>
#include <unordered_map>

#include "graph/graph.h"

namespace mpconvert {

// Of a tensor's finite elements.
struct Magnitudes {
  double largest = 0, rms = 0;
  double smallest = INFINITY;  // zeros apart
};

Magnitudes measure_magnitudes(const Weight& weight);

// The same for each fp32, fp16 and bf16 constant of the model, on all threads.
using ConstantMagnitudes = std::unordered_map<const Value*, Magnitudes>;
ConstantMagnitudes measure_constants(const Model& model);

}  // namespace mpconvert
