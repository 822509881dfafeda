// ONNX Runtime's operators for packed integer weights.
#pragma once

#include "targets/packed_operands.h"

namespace mpconvert {

// y = MatMul(x, W)    ->  y = MatMulNBits(x, codes, scales[, zero points])
// y = Gather(T, ids)  ->  y = GatherBlockQuantized(codes, ids, scales[, zero points])
void write_packed_operator(Model& model, Node& node, const PackedOperands& operands);

// MatMulNBits' time for one token with float inputs over that with rounded ones. Measured in ONNX Runtime 1.32 on x86,
// from 576 × 1536 to 2048 × 8192 weights: 2.8 to 4.1 for 4 bits, and 54 to 55 for 8.
constexpr double packed_float_slowdown(int bits) { return bits <= 4 ? 4 : 55; }

}  // namespace mpconvert
