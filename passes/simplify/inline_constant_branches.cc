// Before:  y = If(true) {then: a = f(x)} {else: b = g(x)}        After:  y = f(x)
//
// Folding makes such conditions. Left in place, they would have ONNX Runtime inline the branch, which fails to load
// when the branch is nested in another and has weights that it folded.
#include "graph/clone.h"
#include "graph/edit.h"
#include "passes/simplify/rewrites.h"

namespace mpconvert {

size_t inline_constant_branches(Model& model) {
  size_t count = 0;
  const std::vector<Node*> nodes = model.graph->all_nodes();
  // Innermost first, so that each copy is already free of them.
  for (auto entry = nodes.rbegin(); entry != nodes.rend(); ++entry) {
    Node& node = **entry;
    const auto condition = node.is("If") ? scalar_constant(node.input(0)) : std::nullopt;
    const Graph* taken = condition ? node.subgraph(*condition != 0 ? "then_branch" : "else_branch") : nullptr;
    if (!taken || !taken->inputs().empty() || taken->outputs().size() != node.outputs().size()) continue;
    replace_with_branch(*taken);
    ++count;
  }
  return count;
}

}  // namespace mpconvert
