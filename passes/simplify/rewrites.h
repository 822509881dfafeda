// The steps of simplify(), one to a file. Each covers subgraphs too, and returns how many rewrites it made.
#pragma once

#include "graph/node_rewriter.h"
#include "passes/simplify/simplify.h"

namespace mpconvert {

size_t remove_no_ops(Model& model);
size_t fold_constants(Model& model);
size_t inline_constant_branches(Model& model);
size_t fold_channel_scales(Model& model);
size_t fuse_patterns(Model& model);
// The types need inferring after it.
size_t expose_linear_layers(Model& model, const NodeFilter& is_wanted);
size_t compute_weights(Model& model, const NodeFilter& is_wanted);

// For expose_linear_layers(). False, with nothing changed, if it can't.
bool lower_einsum(const NodeRewriter& rewriter);

}  // namespace mpconvert
