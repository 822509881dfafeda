#include "validation/provider_part.h"

#include <algorithm>
#include <set>

#include "graph/traits.h"

namespace mpconvert {
namespace {

// The optimizer's kernels have names of their own, built on ONNX's: FusedConv, QGemm, MatMulIntegerToFloat.
bool is_linear_kernel(const std::string& op_type) {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"Conv", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN", "MoE"},
      [&](const char* stem) { return op_type.find(stem) != std::string::npos; });
}

}  // namespace

// A provider that compiles its part shows as one kernel, so that part is known only by what is left.
ProviderPart find_provider_part(const Model& model, const std::vector<KernelTime>& kernels) {
  ProviderPart part{.ran_nothing = true};
  std::set<std::string> left;
  for (const KernelTime& kernel : kernels) {
    // A copy to or from the device computes nothing, and the nodes in a body show by themselves.
    if (kernel.op_type.starts_with("Memcpy") || kernel.op_type == "If" || kernel.op_type == "Loop" ||
        kernel.op_type == "Scan")
      continue;
    part.ran_nothing &= kernel.is_on_cpu;
    const bool is_layer = is_linear_kernel(kernel.op_type);
    part.layers_on_cpu += kernel.is_on_cpu && is_layer;
    if (kernel.is_on_cpu && (is_layer || kernel.gives_floats)) left.insert(printable(kernel.op_type));
  }
  for (const Node* node : model.graph->all_nodes())
    part.layers += has_trait(*node, kLinearLayer) || is_linear_kernel(node->op_type);
  part.layers = std::max(part.layers, part.layers_on_cpu);
  part.cpu_operators.assign(left.begin(), left.end());
  return part;
}

std::string describe_provider_part(const ProviderPart& part) {
  std::string text = part.ran_nothing ? "ran no node" : "ran all nodes";
  if (!part.ran_nothing && !part.cpu_operators.empty()) {
    text = cat("left ", join(part.cpu_operators), " to the CPU");
    if (part.layers > 0) {
      text = cat("ran ", part.layers - part.layers_on_cpu, " of ", counted(part.layers, "linear layer"), " (",
                 static_cast<int>(100 * part.share()), "%), and ", text);
    }
  }
  return part.complaint.empty() || part.share() == 1 ? text : cat(text, " (", part.complaint, ')');
}

}  // namespace mpconvert
