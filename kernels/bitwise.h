// Bitwise operators on bytes. Models unpack whole weights with them, which is too slow through 64-bit integers.
#pragma once

#include "kernels/kernel.h"

namespace mpconvert {

// Empty unless the node is a BitShift, BitwiseAnd or BitwiseOr of uint8.
Kernel bitwise_byte_kernel(Setup& setup);

}  // namespace mpconvert
