// Before:  y = MatMul(x, W)      After:  y = MatMul(x, DequantizeLinear(codes, scales, zero_points))
// Before:  y = Gather(T, ids)    After:  y = DequantizeLinear(Gather(codes, ids), Gather(scales, ids))
#include <tuple>

#include "core/text.h"
#include "passes/weight_only/tuning.h"
#include "passes/weight_only/weight_only.h"

namespace mpconvert {
namespace {

using Attributes = decltype(Node::attributes);

Attributes block_attributes(const BlockWeight& weight, int64_t axis) {
  return {{"axis", axis}, {"block_size", weight.format.block_size}};
}

class Writer {
 public:
  void rewrite(Node& node, size_t index, const StoredWeight& stored, const BlockWeight& weight) {
    Value* old = node.input(index);
    const std::vector<Value*>& parts = constants(node.graph(), stored, weight, *old);
    if (stored.role == WeightRole::table) {
      look_up(node, parts, weight);
    } else {
      node.set_input(index, dequantize(node, parts, stored, weight));
    }
    if (stored.role == WeightRole::right_factor) {
      node.attributes.erase("transB");
      disguise_relu(node);
    }
    erase_unread(old);
  }

 private:
  // The codes, scales and any zero points. The scales take the type and range scale of the float weight they replace.
  // Each graph gets its own, as ONNX Runtime fails to load a fusable DequantizeLinear that reads an outer scope.
  const std::vector<Value*>& constants(Graph& graph, const StoredWeight& stored, const BlockWeight& weight,
                                       const Value& old) {
    std::vector<Value*>& parts = constants_[{&graph, &weight, old.dtype(), old.scale}];
    if (!parts.empty()) return parts;
    parts = {graph.add_constant(cat(stored.name, '_', weight.format.dtype), weight.codes),
             graph.add_constant(stored.name + "_scales", weight.scales.converted(old.dtype(), old.scale))};
    if (weight.zero_points) parts.push_back(graph.add_constant(stored.name + "_zero_points", *weight.zero_points));
    return parts;
  }

  // Each reader gets its own DequantizeLinear, as runtimes fuse only those with a single reader.
  static Value* dequantize(Node& node, const std::vector<Value*>& parts, const StoredWeight& stored,
                           const BlockWeight& weight) {
    Graph& graph = node.graph();
    const DType dtype = parts[1]->dtype();
    Value* value = graph.emit(&node, "DequantizeLinear", stored.name + "_dequantized", parts,
                              ValueType::tensor(dtype, weight.codes.shape()),
                              block_attributes(weight, stored.layout.stored_by_column ? 1 : 0));
    if (stored.role == WeightRole::right_factor || stored.shape == weight.codes.shape()) return value;
    Value* shape = graph.add_constant(stored.name + "_shape", Tensor::vector(stored.shape));
    return graph.emit(&node, "Reshape", stored.name + "_reshaped", {value, shape},
                      ValueType::tensor(dtype, stored.shape));
  }

  static void look_up(Node& gather, const std::vector<Value*>& parts, const BlockWeight& weight) {
    Graph& graph = gather.graph();
    Value* result = gather.output();
    const auto type_of = [&](const Value& part) {
      ValueType type = result->type;
      type.dtype = part.dtype();
      if (type.shape) type.shape->back() = {part.constant->shape()[1]};
      return type;
    };
    Node* next = gather.next();
    Value* codes = graph.add_value(graph.unique_value_name(result->name + "_codes"), type_of(*parts[0]));
    gather.set_input(0, parts[0]);
    gather.set_output(0, codes);
    Value* scales =
        graph.emit(next, "Gather", result->name + "_scales", {parts[1], gather.input(1)}, type_of(*parts[1]));
    Node* dequantize =
        graph.add_node(next, "DequantizeLinear", graph.unique_node_name(gather.name + "_dequantize"), {codes, scales});
    dequantize->attributes = block_attributes(weight, -1);
    dequantize->set_output(0, result);
  }

  // ONNX Runtime takes a product with a Relu after it for part of an int8 pattern, and then does not fuse its weight.
  static void disguise_relu(const Node& product) {
    Node* reader = product.output()->sole_reader();
    if (reader && reader->is("Add")) reader = reader->output()->sole_reader();
    if (!reader || !reader->is("Relu") || !is_compute_float(reader->input(0)->dtype())) return;
    reader->op_type = "Max";
    const Weight zero = Tensor::zeros(reader->input(0)->dtype(), {});
    reader->set_input(1, reader->graph().add_constant(reader->name + "_zero", zero));
  }

  // The nodes that led from the float weight, once nothing reads them.
  static void erase_unread(const Value* value) {
    while (value->producer() && value->uses().empty() && !value->is_output()) {
      Node* producer = value->producer();
      value = producer->input(0);
      producer->graph().erase(producer);
    }
  }

  std::map<std::tuple<const Graph*, const BlockWeight*, DType, float>, std::vector<Value*>> constants_;
};

}  // namespace

void apply_weight_only(Rewritten& rewritten, const PrecisionPlan& plan) {
  if (plan.weight_only_tuning.empty()) return;
  Writer writer;
  for (Node* node : rewritten.model.graph->all_nodes()) {
    const auto tuning = plan.weight_only_tuning.find(node->name);
    if (node->is_erased() || tuning == plan.weight_only_tuning.end()) continue;
    const DType dtype = plan.nodes.at(node->name).weights_dtype;
    if (!is_integer(dtype)) continue;
    for (const auto& [index, stored] : tuning->second->inputs) {
      writer.rewrite(*node, index, *stored, dtype == DType::int4 && stored->int4 ? *stored->int4 : stored->int8);
    }
  }
}

}  // namespace mpconvert
