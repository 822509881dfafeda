// The table of operators.
#pragma once

#include "kernels/kernel.h"

namespace mpconvert {

// Null if there is no row for it.
const Operator* find_operator(std::string_view domain, std::string_view op_type);
// Sorted by domain and name.
std::vector<const Operator*> all_operators();

}  // namespace mpconvert
