#pragma once

#include "core/dtype.h"

namespace mpconvert {

// How one node is to compute.
struct KernelContext {
  bool reference = false;                // the plainest implementation, not the tuned one
  int product_bits = 24;                 // significand bits that products keep of their inputs: 11 for TF32, 8 for BF32
  DType accumulator = DType::undefined;  // fp16 or bf16 if partial sums are rounded to it
  bool rounds_each_term = false;         // with an fp16 accumulator: as shaders do, not in the steps of a matrix unit
  bool fuses_terms = false;              // with an fp16 accumulator: as Arm's kernels do (kernels/arm/fp16_sums.h)
  bool rounds_rows = false;              // MatMulNBits: as KleidiAI does (kernels/arm/approximations.h)
};

}  // namespace mpconvert
