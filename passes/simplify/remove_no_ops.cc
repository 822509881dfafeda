// Before:  y = Identity(x)   z = Relu(y)        After:  z = Relu(x)
//
// The same for a Cast to the type that its input has, and for a Dropout that is not training and whose mask is not
// read. If y is a graph output, x's producer writes it instead; where that can't be, an Identity stays.
#include <algorithm>

#include "graph/edit.h"
#include "passes/simplify/rewrites.h"

namespace mpconvert {
namespace {

bool is_no_op(const Node& node) {
  if (!node.input(0) || !node.output()) return false;
  if (node.is("Cast")) {
    const DType from = node.input(0)->dtype();
    return from != DType::undefined && node.integer("to", 0) == static_cast<int64_t>(from);
  }
  if (node.is("Dropout")) {
    const Value *training = node.input(2), *mask = node.output(1);
    return (!training || scalar_constant(training) == 0.0) && (!mask || (mask->uses().empty() && !mask->is_output()));
  }
  return node.is("Identity");
}

bool remove(Node& node) {
  Graph& graph = node.graph();
  Value *source = node.input(0), *result = node.output();
  Node* producer = source->producer();
  if (!result->is_output()) {
    result->replace_uses_with(source);
  } else if (producer && &producer->graph() == &graph && !source->is_output()) {
    const auto& outputs = producer->outputs();
    source->replace_uses_with(result, &node);
    producer->set_output(std::find(outputs.begin(), outputs.end(), source) - outputs.begin(), result);
  } else if (node.is("Identity")) {
    return false;
  } else {
    graph.add_node(&node, "Identity", node.name, {source})->set_output(0, result);
  }
  graph.erase(&node);
  return true;
}

}  // namespace

size_t remove_no_ops(Model& model) {
  size_t count = 0;
  for (Node* node : model.graph->all_nodes()) count += is_no_op(*node) && remove(*node);
  return count;
}

}  // namespace mpconvert
