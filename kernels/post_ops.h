// Element-wise work that oneDNN does on a convolution's results before it stores them.
#pragma once

#include "kernels/formula.h"

namespace mpconvert {

struct PostOp {
  VectorOp op;     // add, multiply, minimum, maximum or relu
  Tensor operand;  // one number, one for each channel, or a whole channels-last image; relu has none
};

// A Conv followed by `tail`, whose input `result` is the convolution's; empty unless the tail is a chain of post-ops.
// The kernel takes the Conv's three inputs and then the tail's, and leaves its output empty where it has to decline.
Kernel convolution_with_post_ops(Setup& setup, const Formula& tail, size_t tail_inputs, size_t result);

}  // namespace mpconvert
