#include "passes/simplify/dead_branches.h"

#include <algorithm>
#include <ranges>

#include "core/error.h"
#include "graph/clone.h"
#include "graph/edit.h"
#include "graph/onnx_tools.h"
#include "passes/simplify/rewrites.h"

namespace mpconvert {
namespace {

bool has_branches(const Model& model) {
  return std::ranges::any_of(model.graph->all_nodes(), [](const Node* node) { return node->is("If"); });
}

// Each If that goes reveals shapes, and so further conditions.
void take_known_branches(Model& model) {
  for (size_t count = 1; count > 0;) {
    remove_dead_nodes(*model.graph);
    infer_types(model);
    count = fold_constants(model);
    count += inline_constant_branches(model);
  }
}

bool can_run(const Node& choice, std::string_view branch, const Model& model) {
  std::vector<Value*> arguments = distinct_arguments(choice);
  std::erase_if(arguments, [](const Value* value) { return value->constant.has_value(); });
  Model alone = isolate_node(choice, arguments, model.opsets);
  alone.graph->name = branch;
  for (Value* output : alone.graph->outputs()) output->type.shape.reset();
  replace_with_branch(*alone.graph->nodes().back()->subgraph(branch));
  try {
    take_known_branches(alone);
  } catch (const InputError&) {
    return false;
  }
  return find_onnx_fault(alone).empty();
}

}  // namespace

std::vector<std::string> remove_dead_branches(Model& model) {
  if (!has_branches(model)) return {};
  take_known_branches(model);
  if (!has_branches(model) || find_onnx_fault(model).empty()) return {};
  std::vector<std::string> warnings;
  const std::vector<Node*> nodes = model.graph->all_nodes();
  // Innermost first, so that no branch is blamed for one inside it.
  for (const Node* node : std::views::reverse(nodes)) {
    if (!node->is("If")) continue;
    const bool then_runs = can_run(*node, "then_branch", model);
    if (then_runs == can_run(*node, "else_branch", model)) continue;
    const char* live = then_runs ? "then_branch" : "else_branch";
    warnings.push_back(cat(*node, " now always takes its ", live, ", as the other can't run with the fixed shapes"));
    replace_with_branch(*node->subgraph(live));
  }
  take_known_branches(model);
  if (const std::string fault = find_onnx_fault(model); fault.find("(op_type:If") != std::string::npos)
    throw InputError("with its shapes fixed, the model has a branch that runtimes refuse: ", fault);
  return warnings;
}

}  // namespace mpconvert
