// MatMul(DequantizeLinear(x), DequantizeLinear(int8 weights)) on the codes, where the CPU does that exactly. It is
// about four times as fast as fp32, and its weights take a quarter of the cache.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// If the step is such a layer, gives it the codes and scales as further inputs, and the kernel that reads them.
void compute_on_codes(Step& step, FunctionRef<Slot*(const Value*)> slot_of);

}  // namespace mpconvert
