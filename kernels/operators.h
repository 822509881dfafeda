// The table of operators.
#pragma once

#include "kernels/kernel.h"

namespace mpconvert {

// Null if there is no row for it.
const Operator* find_operator(std::string_view domain, std::string_view op_type);
// Sorted by domain and name.
std::vector<const Operator*> all_operators();

// Whether the node's row has any of these traits.
bool has_trait(const Node& node, uint32_t traits);

}  // namespace mpconvert
