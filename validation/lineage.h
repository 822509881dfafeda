// Where a graph's outputs come from, and where else their values go.
#pragma once

#include <unordered_set>

#include "graph/graph.h"

namespace mpconvert {

// The nodes that these values are computed from, those in subgraphs included.
std::unordered_set<const Node*> ancestors_of(std::vector<const Value*> values);

// Whether all of the output's elements also go into a computation among `live`, or it is the state of a recurrent or
// attention node among them. An error in it then shows in the outputs that those nodes lead to.
bool feeds_nodes(const Value& output, const std::unordered_set<const Node*>& live);

// Whether more narrow values lie behind `converted` than behind `original`.
bool lies_behind_reduced_nodes(const Value& original, const Value& converted);

// Whether any of them depends on a random operator.
bool is_random(const std::vector<const Value*>& outputs);

// The subgraphs that compute something, rather than only move data.
std::vector<const Graph*> computing_branches(const Model& model);
// "the else_branch of If node 'gate'"
std::string describe_branch(const Graph& branch);

}  // namespace mpconvert
