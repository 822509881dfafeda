// A file's shapes of inner values and outputs go stale when its inputs are edited, and nothing checks them. So a
// Value's type holds only what follows from the inputs, and what the file declares is kept apart.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Replaces every shape but those of the main graph's inputs by what inference confirms.
void infer_shapes_from_inputs(Model& model);

// The type as the file states it. It describes the value to people and runtimes; no rewrite may rest on it. An output
// of the model has exactly its declared shape; any other value has it where inference does not know better.
ValueType declared_type(const Value& value);
// Makes the value's present type its declared one.
void redeclare(Value& value);

}  // namespace mpconvert
