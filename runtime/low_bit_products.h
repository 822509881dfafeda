// ONNX Runtime fuses MatMul(x, DequantizeLinear(integer weights)) into MatMulNBits, which rounds x to 8 bits in blocks.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// Makes the step round its first input as that kernel would, if it is such a product.
void round_as_fused(Step& step);

}  // namespace mpconvert
