#include "passes/speed/kernel_forms.h"

#include "graph/edit.h"
#include "graph/onnx_tools.h"

namespace mpconvert {

void apply_kernel_forms(Rewritten& rewritten, const Model& prepared, const Plan& plan, const TargetProfile& target) {
  if (plan.kernel_forms.empty()) return;
  Model& model = rewritten.model;
  std::map<std::string_view, const Node*> originals;
  for (const Node* node : prepared.graph->all_nodes()) originals[node->name] = node;
  for (Node* node : model.graph->all_nodes()) {
    const auto form = plan.kernel_forms.find(node->name);
    if (node->is_erased() || form == plan.kernel_forms.end() || !plan.nodes.contains(node->name)) continue;
    const WrittenForm written = target.write_kernel_form(model, *node, *originals.at(node->name),
                                                         plan.nodes.at(node->name).scheme, form->second);
    if (written.activations != DType::undefined) {
      rewritten.outcomes[node->name] = {
          .activations = written.activations, .fuses_as = node->op_type, .note = written.note};
    } else if (!written.note.empty()) {
      rewritten.notes.push_back(written.note);
    }
  }
  remove_dead_nodes(*model.graph);
  infer_types(model);
}

}  // namespace mpconvert
