#include <unordered_map>

#include "graph/clone.h"
#include "graph/edit.h"

namespace mpconvert {
namespace {

class Cloner {
 public:
  void copy(const Graph& from, Graph& to) {
    to.name = from.name;
    to.extras = from.extras;
    std::vector<Value*> inputs;
    for (const Value* input : from.inputs()) inputs.push_back(define(*input, to));
    to.set_inputs(std::move(inputs));
    for (const Value* constant : from.constants()) define(*constant, to);
    for (const Node* node = from.first_node(); node; node = node->next()) copy(*node, to, nullptr);
    for (size_t i = 0; i < from.outputs().size(); ++i) to.set_output(i, copy_of(from.outputs()[i]));
  }

  std::vector<Value*> copy_before(const Graph& from, Node* position) {
    for (const Value* constant : from.constants()) define(*constant, position->graph());
    for (const Node* node = from.first_node(); node; node = node->next()) copy(*node, position->graph(), position);
    std::vector<Value*> outputs;
    for (Value* output : from.outputs()) outputs.push_back(copy_of(output));
    return outputs;
  }

  void isolate(const std::vector<const Node*>& nodes, const std::vector<Value*>& arguments, Graph& graph) {
    std::vector<Value*> inputs;
    for (const Value* argument : arguments) {
      inputs.push_back(copies_[argument] = graph.add_value(argument->name, argument->type));
    }
    graph.set_inputs(std::move(inputs));
    for (const Node* node : nodes) {
      for (const Value* value : distinct_arguments(*node)) define(*value, graph);
      copy(*node, graph, nullptr);
    }
    for (Value* output : nodes.back()->outputs()) {
      if (output) graph.set_output(graph.outputs().size(), copy_of(output));
    }
  }

 private:
  // A value from outside what is copied stands for itself.
  Value* copy_of(Value* value) const {
    const auto found = copies_.find(value);
    return found == copies_.end() ? value : found->second;
  }

  void copy(const Node& from, Graph& graph, Node* position) {
    std::vector<Value*> inputs;
    for (Value* input : from.inputs()) inputs.push_back(copy_of(input));
    Node* to = graph.add_node(position, from.op_type, from.name, inputs);
    to->domain = from.domain;
    to->extras = from.extras;
    to->attributes = from.attributes;
    for (const auto& [name, attribute] : from.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<Graph>>(&attribute))
        copy(**subgraph, to->add_subgraph(name));
    }
    for (size_t i = 0; i < from.outputs().size(); ++i) {
      to->set_output(i, from.output(i) ? define(*from.output(i), graph) : nullptr);
    }
  }

  Value* define(const Value& from, Graph& graph) {
    Value*& to = copies_[&from];
    if (to) return to;
    to = graph.add_value(from.name, from.type);
    to->constant = from.constant;
    to->default_value = from.default_value;
    to->origin = from.origin;
    to->scale = from.scale;
    to->extras = from.extras;
    to->initializer_extras = from.initializer_extras;
    return to;
  }

  std::unordered_map<const Value*, Value*> copies_;
};

}  // namespace

std::vector<Value*> copy_out_of(const Graph& subgraph) { return Cloner().copy_before(subgraph, subgraph.parent()); }

void replace_with_branch(const Graph& branch) {
  Node& node = *branch.parent();
  Graph& graph = node.graph();
  const std::vector<Value*> results = copy_out_of(branch), outputs = node.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    graph.add_node(&node, "Identity", graph.unique_node_name(node.name), {results[i]})->set_output(0, outputs[i]);
  }
  graph.erase(&node);
}

void copy_graph(const Graph& from, Graph& to) { Cloner().copy(from, to); }

Model isolate_node(const Node& node, const std::vector<Value*>& arguments,
                   const std::map<std::string, int64_t>& opsets) {
  return isolate_nodes({&node}, arguments, opsets);
}

Model isolate_nodes(const std::vector<const Node*>& nodes, const std::vector<Value*>& arguments,
                    const std::map<std::string, int64_t>& opsets) {
  Model model{.opsets = opsets};
  Cloner().isolate(nodes, arguments, *model.graph);
  return model;
}

int64_t Model::opset(const std::string& domain) const {
  const auto found = opsets.find(domain);
  return found == opsets.end() ? 0 : found->second;
}

void Model::set_metadata(const std::string& key, std::string value) {
  std::erase_if(metadata, [&](const auto& entry) { return entry.first == key; });
  metadata.emplace_back(key, std::move(value));
}

Model Model::clone() const {
  Model copy{std::make_unique<Graph>(), ir_version, opsets, metadata, functions, extras, files, file_opset,
             has_sparse_weights,        signature};
  Cloner().copy(*graph, *copy.graph);
  return copy;
}

}  // namespace mpconvert
