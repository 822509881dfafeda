// Joins element-wise steps into one formula, which makes a single pass over memory and keeps every rounding.
// After an fp32 convolution, a simple formula becomes its post-ops.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// Adds a slot for a constant that the graph lacks.
using ConstantMaker = FunctionRef<Slot*(const Weight&)>;

// Values that are watched, or read from outside the fused steps, stay in memory.
void fuse_steps(Block& block, int64_t opset, ConstantMaker add_constant);

}  // namespace mpconvert
