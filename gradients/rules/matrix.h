#pragma once

#include "gradients/term.h"

namespace mpconvert {

// Applies a matrix, or its transpose, to the last axis of x. The result has `shape`.
Term times_matrix(Term x, Term matrix, bool transposed, const Shape& shape);

}  // namespace mpconvert
