// What each runtime needs of an int8 model in order to run it fast and right.
#pragma once

#include <string_view>

#include "targets/target.h"

namespace mpconvert {

// Without VNNI, x86 kernels add two neighbouring uint8 x int8 products in 16 bits. Which two depends on the runtime.
enum class Pairing : uint8_t {
  none,      // nothing saturates
  flat,      // neighbours in the order (tap, input channel)
  channels,  // neighbouring input channels of one tap
};

// How the Add that ends a residual block is quantized.
enum class ResidualStyle : uint8_t {
  chain,        // like any cheap operator: inputs and output, inside a chain of integers
  both_inputs,  // the runtime moves the pairs into the kernels before
  skip_input,   // the other input stays inside its convolution's kernel
};

struct TargetProfile {
  Target target;
  std::string_view name;
  bool symmetric_only;  // activations are int8 with zero point 0
  bool run_time_ranges;
  Pairing pairing;
  // ONNX Runtime's way: DQ -> operator -> Q becomes one kernel, and biases are int32. Other runtimes want pairs on
  // inputs only, and float biases.
  bool fuses_groups;
  ResidualStyle residual;
  bool matrix_vector;  // whether int8 pays for a product with one row or column
};

const TargetProfile& target_profile(Target target);

}  // namespace mpconvert
