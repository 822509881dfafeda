// How many instructions ONNX Runtime's kernels take on Arm.
//
// Each kind of kernel has a formula that follows its loops in MLAS. The rates are least-squares fits to the counts of
// 1,100 single kernels of random shapes, in release 1.32 on an emulated Cortex-A76 with one thread. No model was used.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

inline constexpr double kInstructionsToStartKernel = 3300;

// What a kernel computes in.
enum class Arithmetic : uint8_t { fp32, fp16, int8 };

// A node in one run. The shapes of weights that are computed while loading may be missing.
struct KernelCall {
  const Node& node;
  std::vector<std::optional<Shape>> inputs;
  Shape output;
  double multiply_adds = 0;
  Arithmetic arithmetic = Arithmetic::fp32;
  double element_bytes = 4;
  bool channels_last = false;  // how its images lie in memory; the shapes are as in the graph
  bool has_constant_weights = false;
  int64_t packed_bits = 0, packed_block = 0;  // if it runs as MatMulNBits
  bool rounds_input = false;                  // there
};

// Without those that start it.
double count_instructions(const KernelCall& call);
// For a change between channels-first and channels-last.
double instructions_to_change_layout(const Shape& shape, double element_bytes);

}  // namespace mpconvert
