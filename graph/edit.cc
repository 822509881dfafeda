#include "graph/edit.h"

#include <algorithm>
#include <unordered_set>

#include "core/cast.h"
#include "core/error.h"
#include "graph/name_table.h"

namespace mpconvert {
namespace {

bool encloses(const Graph& outer, const Graph& inner) {
  const Graph* graph = &inner;
  while (graph != &outer && graph->parent()) graph = &graph->parent()->graph();
  return graph == &outer;
}

class Verifier {
 public:
  explicit Verifier(std::string_view stage) : stage_(stage) {}

  void check(const Graph& graph) {
    for (const Value* input : graph.required_inputs()) define(*input, graph);
    for (const Value* constant : graph.constants()) define(*constant, graph);
    for (const Node* node = graph.first_node(); node; node = node->next()) {
      for (const Value* input : node->inputs()) {
        if (input && !visible(*input, graph))
          fail(cat(*node, " reads ", quote(input->name), ", which is not defined there"));
      }
      for (const Graph* subgraph : node->subgraphs()) check(*subgraph);
      for (const Value* output : node->outputs()) {
        if (output) define(*output, graph);
      }
    }
    for (const Value* output : graph.outputs()) {
      if (!output || !visible(*output, graph)) fail(cat("an output of graph ", quote(graph.name), " is not defined"));
    }
  }

 private:
  bool visible(const Value& value, const Graph& graph) const {
    return defined_.contains(&value) && encloses(value.graph(), graph);
  }

  void define(const Value& value, const Graph& graph) {
    if (&value.graph() != &graph) fail(cat(quote(value.name), " belongs to another graph"));
    if (!defined_.insert(&value).second) fail(cat(quote(value.name), " is defined twice"));
    for (const Use& use : value.uses()) {
      if (use.node->input(use.index) != &value) fail(cat("the use list of ", quote(value.name), " is stale"));
    }
  }

  [[noreturn]] void fail(const std::string& fault) const { throw InternalError(stage_, " broke the graph: ", fault); }

  std::string_view stage_;
  std::unordered_set<const Value*> defined_;
};

}  // namespace

void make_names_unique(Model& model) {
  Graph& graph = *model.graph;
  NameTable seen;
  for (Node* node : graph.all_nodes()) {
    if (!node->name.empty() && seen.insert(node->name)) continue;
    node->name = graph.unique_node_name(node->name.empty() ? node->op_type : node->name);
  }
  seen = {};
  for (Value* value : graph.all_values()) {
    if (!seen.insert(value->name)) value->name = graph.unique_value_name(value->name);
  }
}

void freeze_initializers(Model& model) { model.graph->set_inputs(model.graph->required_inputs()); }

void replace_value(Value* value, Value* replacement) {
  if (value == replacement) return;
  value->replace_uses_with(replacement);
  if (!value->is_output()) return;
  Graph& graph = value->graph();
  const bool can_rename = replacement->producer() && !replacement->is_output() && &replacement->graph() == &graph;
  if (can_rename) {
    Node* producer = replacement->producer();
    const auto& outputs = producer->outputs();
    producer->set_output(std::find(outputs.begin(), outputs.end(), replacement) - outputs.begin(), value);
    replacement->replace_uses_with(value);
  } else {
    graph.add_node(nullptr, "Identity", graph.unique_node_name(value->name), {replacement})->set_output(0, value);
  }
  value->constant.reset();
}

size_t remove_dead_nodes(Graph& graph) {
  const auto is_live = [](const Value* value) { return value && (!value->uses().empty() || value->is_output()); };
  const std::vector<Node*> nodes = graph.nodes();
  size_t removed = 0;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::any_of((*node)->outputs().begin(), (*node)->outputs().end(), is_live)) {
      for (Graph* subgraph : (*node)->subgraphs()) removed += remove_dead_nodes(*subgraph);
    } else {
      graph.erase(*node);
      ++removed;
    }
  }
  return removed;
}

std::vector<Value*> captured_values(const Node& node) {
  std::vector<Value*> captured;
  std::unordered_set<const Value*> seen;
  for (const Graph* subgraph : node.subgraphs()) {
    const auto note = [&](Value* value) {
      if (value && !encloses(*subgraph, value->graph()) && seen.insert(value).second) captured.push_back(value);
    };
    for (const Graph* graph : subgraph->all_graphs()) {
      for (const Node* inner = graph->first_node(); inner; inner = inner->next()) {
        for (Value* input : inner->inputs()) note(input);
      }
      for (Value* output : graph->outputs()) note(output);
    }
  }
  return captured;
}

std::vector<Value*> distinct_arguments(const Node& node) {
  std::vector<Value*> distinct;
  std::unordered_set<const Value*> seen = {nullptr};
  for (const auto& read : {node.inputs(), captured_values(node)}) {
    for (Value* value : read) {
      if (seen.insert(value).second) distinct.push_back(value);
    }
  }
  return distinct;
}

Node* position_after(const Value& value) {
  return value.producer() ? value.producer()->next() : value.graph().first_node();
}

std::optional<double> scalar_constant(const Value* value) {
  if (!value || !value->constant || value->constant->size() != 1) return std::nullopt;
  const DType dtype = value->constant->dtype();
  const bool numeric = is_integer(dtype) || is_compute_float(dtype) || dtype == DType::fp64 || dtype == DType::boolean;
  return numeric ? std::optional(to_number(value->constant->load())) : std::nullopt;
}

void verify(const Model& model, std::string_view stage) { Verifier(stage).check(*model.graph); }

}  // namespace mpconvert
