// Edits and queries that many passes share.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Gives each node and value a name that is unique in the whole model, so that plans and statistics can key on it.
// Names that already are stay, and so do the main graph's inputs and outputs.
void make_names_unique(Model& model);

// Initializers that are also listed as inputs become plain weights.
void freeze_initializers(Model& model);

// Makes all that reads `value` read `replacement`. An output keeps its name: by renaming, or through an Identity.
void replace_value(Value* value, Value* replacement);

// Erases the nodes that no output depends on, and returns how many.
size_t remove_dead_nodes(Graph& graph);

// The values of outer scopes that the node's subgraphs read, each once.
std::vector<Value*> captured_values(const Node& node);
// What the node and its subgraphs read, each once.
std::vector<Value*> distinct_arguments(const Node& node);

// The position right after `value` is defined, for Graph::emit and add_node on value.graph().
Node* position_after(const Value& value);

// The only element of a numeric constant.
std::optional<double> scalar_constant(const Value* value);

// Checks the structure: every value is defined once, before it is read, and in scope; use lists are right.
// An InternalError that names `stage` if not.
void verify(const Model& model, std::string_view stage);

}  // namespace mpconvert
