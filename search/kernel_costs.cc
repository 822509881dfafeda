#include "search/kernel_costs.h"

#include <unordered_map>
#include <utility>

#include "graph/traits.h"
#include "targets/onnxruntime/kernel_forms.h"

namespace mpconvert {
namespace {

// For the name of each node and value of the written graph, the linear layer that it is charged to.
std::unordered_map<std::string, std::string> find_owners(const Model& prepared, const Model& written) {
  std::unordered_map<std::string, std::string> owners;
  for (const Node* node : prepared.graph->all_nodes()) {
    if (has_trait(*node, kLinearLayer)) owners[folded_name(node->name)] = owners[node->name] = node->name;
  }
  const auto layer_names = owners;
  const auto charge = [&](const Node& node, const std::string& name) {
    const auto found = owners.find(name);
    if (found == owners.end()) return false;
    const std::string linear = found->second;
    owners[node.name] = linear;
    for (const Value* output : node.outputs()) {
      if (output) owners[output->name] = linear;
    }
    return true;
  };
  const std::vector<Node*> nodes = written.graph->all_nodes();
  std::set<const Node*> linears;
  for (const Node* node : nodes) {
    if (layer_names.contains(node->name) && charge(*node, node->name)) linears.insert(node);
    for (const Value* input : node->inputs()) {
      if (linears.contains(node) || (input && charge(*node, input->name))) break;
    }
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const Value* output = (*node)->output();
    if (linears.contains(*node) || !output || output->uses().empty()) continue;
    const Node* reader = output->uses().front().node;
    const bool feeds = has_trait(**node, kQuantized) && linears.contains(reader);
    if (feeds) linears.insert(*node);
    if (feeds || !owners.contains((*node)->name)) charge(**node, reader->name);
  }
  return owners;
}

}  // namespace

std::map<std::string, double> time_layers(const Model& prepared, const Model& written,
                                          const std::vector<KernelTime>& kernels) {
  const auto owners = find_owners(prepared, written);
  std::map<std::string, double> seconds;
  std::string last;
  double unowned = 0;
  for (const KernelTime& kernel : kernels) {
    if (kernel.op_type == "If" || kernel.op_type == "Loop" || kernel.op_type == "Scan") continue;  // their bodies count
    // A fused kernel's name is that of a node or value, with suffixes such as _nchwc, _token_7 and /MatMulAddFusion.
    auto owner = owners.end();
    for (std::string name = kernel.name; (owner = owners.find(name)) == owners.end();) {
      const size_t end = name.find_last_of("_/");
      if (end == std::string::npos) break;
      name.resize(end);
    }
    // The runtime's own changes of layout have no such name, and go to their neighbour in running order.
    if (owner != owners.end()) last = owner->second;
    unowned += kernel.seconds;
    if (!last.empty() && kernel.op_type != "ReorderInput") seconds[last] += std::exchange(unowned, 0);
  }
  return seconds;
}

std::vector<IntegerLink> find_integer_links(const Model& prepared, const Rewritten& quantized,
                                            const ModelStatistics& statistics) {
  constexpr size_t kFarthest = 32;  // values; a chain of residual Adds is charged to its nearest blocks
  const auto is_quantized = [&](const Node& node) {
    const auto outcome = quantized.outcomes.find(node.name);
    return outcome != quantized.outcomes.end() && outcome->second.activations != DType::undefined;
  };
  std::vector<IntegerLink> links;
  for (const Node* reader : prepared.graph->all_nodes()) {
    if (!has_trait(*reader, kLinearLayer) || !is_quantized(*reader)) continue;
    const TensorStatistics* seen = statistics.find(reader->input(0)->name);
    const size_t first = links.size();
    std::vector<const Value*> open{reader->input(0)};
    for (size_t at = 0; seen && at < std::min(open.size(), kFarthest); ++at) {
      const Node* node = open[at] ? open[at]->producer() : nullptr;
      if (!node || !is_float(open[at]->dtype())) continue;
      if (has_trait(*node, kLinearLayer)) {
        // A matrix product can end in float at no cost.
        if (is_quantized(*node) && has_trait(*node, kConvolution)) links.push_back({node->name, reader->name});
      } else if (is_quantized(*node) || has_trait(*node, kMovesData | kClamps)) {
        open.insert(open.end(), node->inputs().begin(), node->inputs().end());
      }
    }
    for (size_t at = first; at < links.size(); ++at) {
      links[at].elements = static_cast<double>(seen->largest_size()) / static_cast<double>(links.size() - first);
    }
  }
  return links;
}

}  // namespace mpconvert
