#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Copies the nodes and constants of a subgraph with no inputs to just before the node that holds it, under the same
// names. Returns the copies of its outputs.
std::vector<Value*> copy_out_of(const Graph& subgraph);
// Erases the If that holds this branch, and puts the branch's nodes in its place. Its outputs become Identity nodes.
void replace_with_branch(const Graph& branch);
// Fills an empty graph, under the same names. Values of outer scopes are shared.
void copy_graph(const Graph& from, Graph& to);
// A model of one node: its inputs are `arguments`, and its outputs the node's, less the omitted ones. The constants
// that the node or its subgraphs read are copied, unless they are among the arguments.
Model isolate_node(const Node& node, const std::vector<Value*>& arguments,
                   const std::map<std::string, int64_t>& opsets);
// The same for several nodes, in running order. The outputs are those of the last.
Model isolate_nodes(const std::vector<const Node*>& nodes, const std::vector<Value*>& arguments,
                    const std::map<std::string, int64_t>& opsets);

}  // namespace mpconvert
