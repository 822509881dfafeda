// The activation functions that recurrent operators name in their attributes.
#pragma once

#include "kernels/kernel.h"

namespace mpconvert {

struct GateFunction {
  void (*apply)(float* values, int64_t count, float alpha, float beta);
  float alpha, beta;

  // In place.
  void operator()(float* values, int64_t count) const { apply(values, count, alpha, beta); }
};

// Reads activations, activation_alpha and activation_beta. `defaults` are those of one direction.
std::vector<GateFunction> read_gate_functions(Setup& setup, const std::vector<std::string>& defaults,
                                              int64_t directions);

}  // namespace mpconvert
