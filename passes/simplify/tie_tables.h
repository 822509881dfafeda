#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Makes an embedding table and an output layer with the same weights read one constant, so that one set of codes serves
// both. Exporters write such a table twice, or look it up through a Transpose. Returns the number of nodes changed.
size_t tie_tables(Model& model);

}  // namespace mpconvert
