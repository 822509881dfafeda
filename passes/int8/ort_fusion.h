// What ONNX Runtime's graph optimizer makes of Q/DQ pairs.
#pragma once

#include <string>

#include "graph/graph.h"

namespace mpconvert {

// Keeps the optimizer from turning a quantized matrix product back into a float one, through its bias.
void protect_integer_product(Node& product);

// Keeps the optimizer from quantizing a float product that happens to lie between two pairs. It would do so with
// weights of its own, which have one scale and may saturate.
void protect_float_product(Node& product);

// The integer kernel that the node becomes, or an empty string.
std::string expected_kernel(const Node& node);

}  // namespace mpconvert
