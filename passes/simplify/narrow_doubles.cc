// Before:  y = Gemm(x, W), all fp64        After:  y = Cast(Gemm(Cast(x), W)), in fp32 between the Casts
//
// A region is all that fp64 values connect. Only those with a linear layer or a table are narrowed: elsewhere, fp64 is
// usually there for its precision, and saves nothing.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <unordered_set>

#include "core/text.h"
#include "graph/schema.h"
#include "graph/traits.h"
#include "passes/simplify/simplify.h"

namespace mpconvert {
namespace {

struct Region {
  std::vector<Node*> nodes;
  std::vector<Value*> values;
};

Region region_around(Node* start, std::unordered_set<const void*>& seen) {
  Region region;
  const auto add_node = [&](Node* node) {
    if (node && seen.insert(node).second) region.nodes.push_back(node);
  };
  const auto add_values = [&](const std::vector<Value*>& values) {
    for (Value* value : values) {
      if (!value || value->dtype() != DType::fp64 || !seen.insert(value).second) continue;
      region.values.push_back(value);
      add_node(value->producer());
      for (const Use& use : value->uses()) add_node(use.node);
      if (value->is_input() || value->is_output()) add_node(value->graph().parent());
    }
  };
  add_node(start);
  for (size_t i = 0; i < region.nodes.size(); ++i) {
    const Node& node = *region.nodes[i];
    add_values(node.inputs());
    add_values(node.outputs());
    for (const Graph* body : node.subgraphs()) {
      add_values(body->inputs());
      add_values(body->outputs());
    }
  }
  return region;
}

bool fits_fp32(const Value* value) {
  bool fits = value->type.kind == ValueType::Kind::tensor || !(value->is_input() || value->is_output());
  if (!value->constant) return fits;
  value->constant->stream([&](const Tensor& part) {
    for (const double x : part.values<double>()) fits &= !std::isfinite(x) || std::abs(x) <= FLT_MAX;
  });
  return fits;
}

void narrow_attributes(Node& node) {
  for (auto& [name, attribute] : node.attributes) {
    auto* code = name == "to" || name.ends_with("dtype") ? std::get_if<int64_t>(&attribute) : nullptr;
    if (code && *code == static_cast<int64_t>(DType::fp64)) *code = static_cast<int64_t>(DType::fp32);
    auto* tensor = std::get_if<Weight>(&attribute);
    if (tensor && tensor->dtype() == DType::fp64) *tensor = tensor->converted(DType::fp32);
  }
}

// The model's inputs and outputs keep their type, behind a Cast.
void narrow_value(Value& value) {
  Graph& graph = value.graph();
  ValueType type = value.type;
  type.dtype = DType::fp32;
  if (graph.parent() || !(value.is_input() || value.is_output())) {
    if (value.constant) value.set_constant(value.constant->converted(DType::fp32));
    value.type = type;
  } else if (Node* producer = value.producer()) {
    Value* inner = graph.add_value(graph.unique_value_name(value.name + "_fp32"), type);
    producer->set_output(std::ranges::find(producer->outputs(), &value) - producer->outputs().begin(), inner);
    value.replace_uses_with(inner);
    Node* widen = graph.add_node(producer->next(), "Cast", graph.unique_node_name(value.name + "_to_fp64"), {inner});
    widen->attributes["to"] = static_cast<int64_t>(DType::fp64);
    widen->set_output(0, &value);
  } else {
    Value* inner = graph.emit(graph.first_node(), "Cast", value.name + "_fp32", {&value}, type,
                              {{"to", static_cast<int64_t>(DType::fp32)}});
    value.replace_uses_with(inner, inner->producer());
  }
}

}  // namespace

void narrow_doubles(Model& model, std::vector<std::string>& notes) {
  const auto can_change = [&](const Node* node) {
    return node->domain.empty() && find_signature("", node->op_type, model.opset()) && !node->is("BitCast");
  };
  std::unordered_set<const void*> seen;
  size_t narrowed = 0, kept = 0;
  for (Node* node : model.graph->all_nodes()) {
    const bool is_layer = has_trait(*node, kLinearLayer) || (has_trait(*node, kLookup) && node->constant_input(0));
    if (!is_layer || !node->output() || node->output()->dtype() != DType::fp64 || seen.contains(node)) continue;
    const Region region = region_around(node, seen);
    if (!std::ranges::all_of(region.nodes, can_change) || !std::ranges::all_of(region.values, fits_fp32)) {
      kept += region.nodes.size();
      continue;
    }
    for (Node* member : region.nodes) narrow_attributes(*member);
    for (Value* value : region.values) narrow_value(*value);
    narrowed += region.nodes.size();
  }
  if (narrowed) notes.push_back(cat("Narrowed ", counted(narrowed, "node"), " from fp64 to fp32 first."));
  if (kept) {
    notes.push_back(cat("Left ", counted(kept, "node"),
                        " in fp64: among them is a custom operator, a sequence, or a constant beyond fp32's range."));
  }
}

}  // namespace mpconvert
