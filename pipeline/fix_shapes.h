#pragma once

#include "graph/graph.h"
#include "options/options.h"

namespace mpconvert {

// Gives each input the shape that the samples have, or without any, that of --shape and --dim. An InputError if the
// samples differ in shape, or if a size is left open.
void fix_shapes(Model& model, const Options& options);

// Gives the outputs the sizes that follow from that, once arithmetic on shapes is folded.
void fix_output_shapes(Model& model);

}  // namespace mpconvert
