// Tells the error that a layer adds from the error that reaches it.
#pragma once

#include <unordered_set>

#include "graph/graph.h"
#include "validation/results.h"

namespace mpconvert {

std::unordered_set<std::string> node_names(const Model& model);

// Sets each layer's inherited_sqnr_db. The layers are those of `measured`. Those that `original` lacks, as a pass added
// them, are dropped, so that their error counts for the user's next layer.
void attribute_errors(const Model& measured, const Model& original, std::vector<LayerResult>& layers);

// "Conv node 'c' (12.5 dB)"
std::string describe_layer(const LayerResult& layer);

// The noise power that the layer adds, over its signal power. 0 if it only hands error on.
double added_noise(const LayerResult& layer);

// Those that add the most, in falling order.
std::vector<const LayerResult*> noisiest_layers(const std::vector<LayerResult>& layers, size_t count);

}  // namespace mpconvert
