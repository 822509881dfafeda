#include "search/fingerprints.h"

#include <bit>
#include <unordered_set>

#include "core/hash.h"
#include "graph/edit.h"

namespace mpconvert {
namespace {

// Scales and zero points are made anew for each rewrite, so small constants are known by their contents.
constexpr size_t kLargestHashedBytes = 256;

uint64_t hash_weight(const Weight& weight) {
  if (weight.byte_size() > kLargestHashedBytes || weight.dtype() == DType::string) return weight.id();
  const Tensor tensor = weight.load();
  return mix(static_cast<uint64_t>(tensor.dtype()),
             std::string_view(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()));
}

// All but its inputs. Rewrites change no attributes of a named node other than types, factors and fill values.
uint64_t hash_node(const Node& node) {
  uint64_t hash = mix(mix(0, node.op_type), node.name);
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* integer = std::get_if<int64_t>(&attribute)) hash = mix(hash, *integer);
    if (const auto* real = std::get_if<float>(&attribute)) hash = mix(hash, std::bit_cast<uint32_t>(*real));
    if (const auto* weight = std::get_if<Weight>(&attribute)) hash = mix(hash, hash_weight(*weight));
  }
  for (const Graph* graph : node.subgraphs()) {
    for (const Node* inner : graph->nodes()) {
      hash = mix(hash, hash_node(*inner));
      for (const Value* input : inner->inputs()) {
        if (input) hash = input->constant ? mix(hash, hash_weight(*input->constant)) : mix(hash, input->name);
      }
    }
  }
  return hash;
}

}  // namespace

Fingerprints::Fingerprints(const Model& model) {
  std::unordered_set<const Value*> varying;
  for (const Value* input : model.graph->required_inputs()) {
    values_[input->name] = mix(0, input->name);
    varying.insert(input);
  }
  for (const Value* constant : model.graph->constants()) values_[constant->name] = hash_weight(*constant->constant);
  for (const Node* node : model.graph->nodes()) {
    std::vector<Value*> inputs = captured_values(*node);
    inputs.insert(inputs.end(), node->inputs().begin(), node->inputs().end());
    uint64_t hash = hash_node(*node);
    bool varies = false;
    for (const Value* input : inputs) {
      hash = mix(hash, input ? values_[input->name] : 0);
      varies |= varying.contains(input);
    }
    nodes_.push_back(varies ? hash : 0);
    for (const Value* output : node->outputs()) {
      hash = mix(hash, output ? static_cast<uint64_t>(output->dtype()) : 0);
      if (output) values_[output->name] = hash;
      if (output && varies) varying.insert(output);
    }
  }
}

}  // namespace mpconvert
