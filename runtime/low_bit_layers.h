// A runtime's kernel for low-bit weights may round its float input to 8 bits, in blocks.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// Makes the step round its first input as that kernel would, if it is such a layer.
void round_as_fused(Step& step, int64_t (*block_of)(const Node&));

}  // namespace mpconvert
