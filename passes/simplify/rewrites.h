// The steps of simplify(), one to a file. Each covers subgraphs too, and returns how many rewrites it made.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

size_t remove_no_ops(Model& model);
size_t fold_constants(Model& model);
size_t inline_constant_branches(Model& model);
size_t fold_channel_scales(Model& model);
size_t fuse_patterns(Model& model);

}  // namespace mpconvert
