// Where Qualcomm's NPU computes a linear layer of 16-bit activations less exactly than ONNX defines it, as measured in
// its simulator.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// Makes the step do the same, if it is such a layer.
void round_as_npu(Step& step);

}  // namespace mpconvert
