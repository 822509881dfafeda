#pragma once

#include "gradients/term.h"

namespace mpconvert {

// The gradient of a softmax's input, from its output and that one's gradient.
Term softmax_gradient(Term output, Term gradient, const Shape& axes);

}  // namespace mpconvert
