// Joins element-wise steps into one formula, which makes a single pass over memory and keeps every rounding.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// Values that are watched, or read from outside the fused steps, stay in memory.
void fuse_steps(Block& block, int64_t opset);

}  // namespace mpconvert
