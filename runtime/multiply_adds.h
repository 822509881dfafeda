#pragma once

#include "graph/graph.h"
#include "kernels/kernel.h"

namespace mpconvert {

// The work of a linear layer that has just run.
int64_t multiply_adds(const Node& node, const Call& call);

}  // namespace mpconvert
