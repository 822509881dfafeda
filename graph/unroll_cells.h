#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Whether an LSTM, GRU or RNN has the default activations and layout, and no clip, peepholes or coupled gates.
bool is_plain_cell(const Node& node);

// Writes out each LSTM, GRU and RNN of at most `most_steps` steps as Gemms and element-wise operators. It needs static
// shapes, constant weights, the default activations, and opset 13. Returns how many; infer_types() must follow.
size_t unroll_cells(Model& model, int64_t most_steps, FunctionRef<bool(const Node&)> is_wanted);

}  // namespace mpconvert
