#include <ranges>

#include "gradients/gradients.h"
#include "graph/clone.h"

namespace mpconvert {

const Graph* taken_branch(const Node& node, const Branches& branches) {
  const auto found = node.is("If") ? branches.find(node.name) : branches.end();
  return found == branches.end() ? nullptr : node.subgraph(found->second ? "then_branch" : "else_branch");
}

Model with_branches_inlined(const Model& model, const Branches& branches) {
  Model copy = model.clone();
  const std::vector<Node*> nodes = copy.graph->all_nodes();
  // Innermost first, so that each copy is already free of them.
  for (Node* node : std::views::reverse(nodes)) {
    if (const Graph* taken = taken_branch(*node, branches)) replace_with_branch(*taken);
  }
  return copy;
}

}  // namespace mpconvert
