#pragma once

#include "graph/graph.h"
#include "options/options.h"

namespace mpconvert {

// As raise_opset(). If that rewrites nodes and the options validate, both graphs then run on a synthetic sample.
// An UnsupportedError, with the model unchanged, if their outputs differ.
void raise_opset_checked(Model& model, int64_t opset, const Options& options);

}  // namespace mpconvert
