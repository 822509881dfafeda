#include "passes/speed/kernel_forms.h"

#include "core/text.h"
#include "graph/edit.h"
#include "graph/onnx_tools.h"

namespace mpconvert {

void apply_kernel_forms(Rewritten& rewritten, const Model& prepared, const PrecisionPlan& plan,
                        const TargetProfile& target) {
  if (plan.kernel_forms.empty()) return;
  Model& model = rewritten.model;
  std::map<std::string_view, const Node*> originals;
  for (const Node* node : prepared.graph->all_nodes()) originals[node->name] = node;
  for (Node* node : model.graph->all_nodes()) {
    const auto form = plan.kernel_forms.find(node->name);
    if (node->is_erased() || form == plan.kernel_forms.end() || !plan.nodes.contains(node->name)) continue;
    const Node& original = *originals.at(node->name);
    const Scheme& scheme = plan.nodes.at(node->name).scheme;
    if (std::ranges::count(foldable_pixels(original, scheme.is_quantized(), target), form->second) > 0) {
      fold_pixels(*node, original.constant_input(1)->shape(), form->second, model.opset());
      rewritten.notes.push_back(cat(original, form->second == 1
                                                  ? " has its input channels padded."
                                                  : cat(" computes ", form->second, " pixels at each step.")));
    } else if (node->is("MatMul") && scheme.is_quantized()) {
      fuse_bias(model, *node);
    } else if (has_integer_cell(original, scheme)) {
      use_integer_cell(model, *node, original, target);
      rewritten.outcomes[node->name] = {
          .activations = DType::uint8, .fuses_as = node->op_type, .note = "the runtime's integer cell is faster"};
    }
  }
  remove_dead_nodes(*model.graph);
  infer_types(model);
}

}  // namespace mpconvert
