// What ONNX Runtime's CPU provider needs on 64-bit Arm, where it has fp16 kernels of its own (1.32).
#pragma once

#include "graph/graph.h"

namespace mpconvert {

class TimeEstimator;

// Why the node should not compute in fp16 there; empty if it may.
std::string arm_fp16_obstacle(const Node& node);
// The oldest opset at which it loads in fp16 there.
int64_t least_arm_fp16_opset(const Node& node);

// Puts Casts around each fp16 pool that would be refused, so that it runs in fp32.
void widen_refused_pools(Model& model);
// The same for MatMulNBits, whose fp16 form crashes on CPUs without fp16 arithmetic, such as the Raspberry Pi 4's.
void widen_packed_layers(Model& model);

// By the instructions that its kernels take.
const TimeEstimator& arm_estimator();

}  // namespace mpconvert
