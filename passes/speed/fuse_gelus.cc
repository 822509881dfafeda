#include "passes/simplify/patterns.h"
#include "passes/speed/kernel_forms.h"

namespace mpconvert {

size_t fuse_fast_gelus(Model& model, const TargetProfile& target) {
  if (target.fast_gelu.empty()) return 0;
  size_t count = 0;
  for (const Pattern& pattern : find_patterns(*model.graph)) {
    if (pattern.kind != Pattern::Kind::gelu_tanh || pattern.input->dtype() != DType::fp32) continue;
    Node* last = pattern.nodes.back();
    Node* fused = last->graph().add_node(last, target.fast_gelu, last->name, {pattern.input});
    fused->domain = target.contrib_domain;
    fused->set_output(0, pattern.output);
    for (Node* node : pattern.nodes) node->graph().erase(node);
    model.opsets.emplace(target.contrib_domain, 1);
    ++count;
  }
  return count;
}

}  // namespace mpconvert
