// Where ONNX Runtime's kernels for 64-bit Arm are less exact than its kernels for x86, as of release 1.32.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// How the node is to compute under these settings.
ArmArithmetic arm_arithmetic(const Node& node, const RunSettings& settings);

// Makes the step compute so, in place of what other settings would have made of it.
void compute_as_on_arm(Step& step, ArmArithmetic arithmetic, FunctionRef<Slot*(const Value*)> slot_of);

}  // namespace mpconvert
