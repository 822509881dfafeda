// How values are held between steps, and what a kernel gets instead. All 16-bit rounding between nodes happens here.
//
// A 16-bit result is rounded in place and stays fp32, so that the next node need not widen it again. An image stays
// channels-last for as long as the nodes that read it can work that way.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// Dense, row-major and in its true type: as the world outside the interpreter sees values.
Datum canonical(const Datum& datum);
// fp16[1, 3, 224, 224], int64[2]
std::string describe_all(std::span<const Datum> data);

// What was done to a step's inputs, and must be undone on its outputs.
struct Adaptation {
  DType widened = DType::undefined;  // the type of the first 16-bit input
  int64_t channels_last_rank = 0;    // positive if an element-wise kernel was given channels-last tensors
};

// Constants come in with `weight` set and are loaded here, through the process's cache if `caching`.
Adaptation adapt_inputs(const Step& step, std::span<Datum> inputs, bool caching);
void adapt_outputs(const Step& step, const Adaptation& adaptation, std::span<Datum> outputs);

}  // namespace mpconvert
