#pragma once

#include "graph/onnx_io.h"

namespace mpconvert {

// An upper bound on the bytes of the saved model, data files included, that computes no deferred weight. It is within
// a few bytes of each weight's, or with external data within a page.
uint64_t saved_size(const Model& model, ExternalData external = ExternalData::automatic);

}  // namespace mpconvert
