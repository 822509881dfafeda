// Finds the outputs that are fed back as inputs of the next call, other than a decoder's caches. Equal shapes only
// make a pair possible, as a denoiser's output has its input's; the graph, the names or the samples must show it.
#pragma once

#include "data/dataset.h"
#include "data/signature.h"

namespace mpconvert {

// Adds the states that the graph or the names show, and lists the other pairs in `possible_states`.
void find_states_in_graph(const Model& model, Signature& signature);

// Adds those of `possible_states` that the samples show, in at most so many runs of them. The samples may lack the
// inputs of those pairs.
void find_states_in_samples(const Model& model, const Dataset& samples, size_t runs, Signature& signature);

// Unless its output or input belongs to a state already.
void add_state(Signature& signature, const StateEdge& edge, const std::string& why);

}  // namespace mpconvert
