// Before:  Scan-8(lengths, states[N, …], inputs[N, T, …]) {body}
// After:   Scan(lengths, states, inputs) over N { Scan(state, input[:length]) over T {body}, padded to T again }
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "graph/clone.h"
#include "graph/opset_upgrades.h"

namespace mpconvert {
namespace {

// One item of a batch.
Value* add_item(Graph& graph, const Value& batch) {
  ValueType type = batch.type;
  if (type.shape && !type.shape->empty()) type.shape->erase(type.shape->begin());
  return graph.add_value(graph.unique_value_name(batch.name + "/item"), std::move(type));
}

Value* filled(const NodeRewriter& r, Value* shape, const Tensor& element) {
  return r.emit("ConstantOfShape", {shape}, {{"value", Weight(element.reshaped({1}))}});
}

}  // namespace

void unbatch_scan(const NodeRewriter& rewriter) {
  Node& old = rewriter.node();
  const Graph* body = old.subgraph("body");
  const int64_t scanned = old.integer("num_scan_inputs", 0), states = std::ssize(old.inputs()) - 1 - scanned;
  if (!body || scanned < 1 || states < 0 || std::count(old.inputs().begin() + 1, old.inputs().end(), nullptr) ||
      std::count(old.outputs().begin(), old.outputs().end(), nullptr)) {
    throw UnsupportedError(old, " lacks a body, an input or an output");
  }
  const bool has_lengths = old.input(0) != nullptr;
  const std::vector<Value*> batches(old.inputs().begin() + !has_lengths, old.inputs().end()), results = old.outputs();
  Node* outer = rewriter.emit_main("Scan", batches, {{"num_scan_inputs", std::ssize(batches)}})->producer();
  Graph& graph = outer->add_subgraph("body");
  std::vector<Value*> items;
  for (const Value* batch : batches) items.push_back(add_item(graph, *batch));
  graph.set_inputs(items);

  Node* inner =
      graph.add_node(nullptr, "Scan", graph.unique_node_name(old.name), {items.begin() + has_lengths, items.end()});
  inner->attributes["num_scan_inputs"] = scanned;
  if (old.has("directions")) inner->attributes["scan_input_directions"] = old.integers("directions");
  copy_graph(*body, inner->add_subgraph("body"));
  const NodeRewriter before(*inner, rewriter.opset());
  Value* missing = nullptr;
  if (has_lengths) {
    // Compress takes a condition that is shorter than the axis, and opset 9 has no other Slice by a computed length.
    Value *length = before.unsqueeze(items[0], {0}), *kept = filled(before, length, Tensor::scalar(true));
    missing = before.emit("Sub", {before.slice(before.emit("Shape", {items.back()}), {0}, {1}, {0}), length});
    for (int64_t i = states; i < states + scanned; ++i) {
      inner->set_input(i, before.emit("Compress", {inner->input(i), kept}, {{"axis", int64_t{0}}}));
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    Value* item = add_item(graph, *results[i]);
    graph.set_output(i, item);
    const bool is_padded = has_lengths && std::cmp_greater_equal(i, states);
    inner->set_output(i, is_padded ? graph.add_value(graph.unique_value_name(item->name)) : item);
    outer->set_output(i, results[i]);
    if (!is_padded) continue;
    Node* pad = graph.add_node(nullptr, "Concat", graph.unique_node_name(item->name), {inner->output(i)});
    const NodeRewriter r(*pad, rewriter.opset());
    pad->attributes["axis"] = int64_t{0};
    Value* rest = r.slice(r.emit("Shape", {inner->output(i)}), {1}, {INT64_MAX}, {0});
    pad->set_input(1, filled(r, r.emit("Concat", {missing, rest}, pad->attributes), Tensor::zeros(item->dtype(), {})));
    pad->set_output(0, item);
  }
  old.graph().erase(&old);
}

}  // namespace mpconvert
