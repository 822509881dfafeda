#include "graph/lower_opset.h"

#include <algorithm>

#include "core/cast.h"
#include "graph/opset_upgrades.h"
#include "graph/schema.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

constexpr int64_t kLeastLoweredOpset = 13;

// Opset 18 made an input of these axes, and has a Split count its outputs. Both can be undone.
bool has_axes_of_18(const Node& node) {
  return has_trait(node, kReduces) && !node.is("ReduceSum") && (!node.input(1) || node.constant_input(1));
}

bool has_count_of_18(const Node& node) { return node.is("Split"); }

// Only what differs between the two versions is checked, as the node is valid in the newer.
bool fits_older(const Node& node, const OperatorSignature& older, const OperatorSignature& newer) {
  const bool is_18 = newer.since_version == kReduceAxesAsInputOpset;
  const bool undoes_axes = is_18 && has_axes_of_18(node), undoes_count = is_18 && has_count_of_18(node);
  if (older.is_standard != newer.is_standard) return false;
  if (has_upgrade(node.op_type, newer.since_version) && !undoes_axes && !undoes_count &&
      !(node.is("BatchNormalization") && node.outputs().size() == 1)) {
    return false;
  }
  for (const auto& [name, attribute] : node.attributes) {
    if (std::ranges::count(older.attributes, name) == 0 && !(undoes_count && name == "num_outputs")) return false;
  }
  struct Operand {
    DType dtype;
    const Formal &older, &newer;
  };
  std::vector<Operand> operands;
  for (size_t index = 0; index < (undoes_axes ? 1 : node.inputs().size()); ++index) {
    if (!node.input(index)) continue;
    if (index >= older.inputs.size() && older.inputs.size() < newer.inputs.size()) return false;
    operands.push_back({node.input(index)->dtype(), older.input(index), newer.input(index)});
  }
  for (size_t index = 0; index < node.outputs().size(); ++index) {
    if (node.output(index)) operands.push_back({node.output(index)->dtype(), older.output(index), newer.output(index)});
  }
  return std::ranges::all_of(operands, [&](const Operand& one) {
    if (one.dtype == DType::undefined) return true;
    const auto must_match = [&](const Operand& other) {
      return other.dtype != DType::undefined && one.dtype != other.dtype &&
             one.older.type_parameter == other.older.type_parameter &&
             one.newer.type_parameter != other.newer.type_parameter;
    };
    return (one.older.allows(one.dtype) || !one.newer.allows(one.dtype)) && std::ranges::none_of(operands, must_match);
  });
}

int64_t oldest_opset(const Node& node, int64_t least, int64_t opset) {
  const OperatorSignature* newer = find_signature("", node.op_type, opset);
  while (newer && newer->since_version > least) {
    const OperatorSignature* older = find_signature("", node.op_type, newer->since_version - 1);
    if (!older || !fits_older(node, *older, *newer)) return newer->since_version;
    newer = older;
  }
  return least;
}

}  // namespace

void lower_opset(Model& model) {
  const int64_t raised = model.opset();
  int64_t opset = std::max(model.file_opset, kLeastLoweredOpset);
  if (opset >= raised) return;
  std::vector<Node*> nodes = model.graph->all_nodes();
  std::erase_if(nodes, [](const Node* node) { return !node->domain.empty(); });
  for (const Node* node : nodes) opset = oldest_opset(*node, opset, raised);
  model.opsets[""] = opset;
  if (raised < kReduceAxesAsInputOpset || opset >= kReduceAxesAsInputOpset) return;
  for (Node* node : nodes) {
    if (has_count_of_18(*node)) node->attributes.erase("num_outputs");
    if (!has_axes_of_18(*node)) continue;
    const Shape axes = node->input(1) ? to_integers(node->constant_input(1)->load()) : Shape();
    if (!axes.empty()) node->attributes["axes"] = axes;
    node->set_inputs({node->input(0)});
  }
}

}  // namespace mpconvert
