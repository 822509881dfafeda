#include "graph/graph.h"

#include <algorithm>

#include "core/error.h"
#include "graph/name_table.h"

namespace mpconvert {
namespace {

template <class Item>
Item* append_item(std::vector<std::vector<Item>>& blocks) {
  if (blocks.empty() || blocks.back().size() == blocks.back().capacity()) {
    const size_t capacity = size_t{8} << std::min<size_t>(blocks.size(), 9);
    blocks.emplace_back().reserve(capacity);
  }
  return &blocks.back().emplace_back();
}

void collect_nodes(const Graph& graph, std::vector<Node*>& nodes) {
  for (Node* node = graph.first_node(); node; node = node->next()) {
    nodes.push_back(node);
    for (const Graph* subgraph : node->subgraphs()) collect_nodes(*subgraph, nodes);
  }
}

}  // namespace

ValueType ValueType::tensor(DType dtype, const Shape& shape) {
  std::vector<Dim> dims;
  for (const int64_t size : shape) dims.push_back({size});
  return {Kind::tensor, dtype, std::move(dims)};
}

std::optional<Shape> ValueType::static_shape() const {
  if (kind != Kind::tensor || !shape) return std::nullopt;
  Shape sizes;
  for (const Dim& dim : *shape) {
    if (dim.size < 0) return std::nullopt;
    sizes.push_back(dim.size);
  }
  return sizes;
}

void append_text(std::string& out, const ValueType& type) {
  using enum ValueType::Kind;
  if (type.kind == unknown || type.kind == other) return append_text(out, type.kind == other ? "other" : "unknown");
  if (type.kind == optional_tensor || type.kind == optional_sequence) out += "optional ";
  if (type.kind == sequence || type.kind == optional_sequence) out += "sequence of ";
  append_text(out, type.dtype);
  if (!type.shape) return;
  std::vector<std::string> dims;
  for (const Dim& dim : *type.shape) {
    dims.push_back(dim.size >= 0 ? cat(dim.size) : dim.symbol.empty() ? "?" : printable(dim.symbol));
  }
  out += cat('[', join(dims), ']');
}

Node* Value::sole_reader() const {
  if (uses_.empty() || is_output()) return nullptr;
  Node* reader = uses_[0].node;
  return std::all_of(uses_.begin(), uses_.end(), [&](const Use& use) { return use.node == reader; }) ? reader : nullptr;
}

void Value::set_constant(Weight weight) {
  type = ValueType::tensor(weight.dtype(), weight.shape());
  constant = std::move(weight);
}

void Value::replace_uses_with(Value* other, const Node* except) {
  for (const Use& use : std::vector(uses_)) {
    if (use.node != except) use.node->set_input(use.index, other);
  }
}

struct Graph::Names {
  NameTable values, nodes;
};

Graph::Graph(Node* parent) : parent_(parent) {}
Graph::~Graph() = default;

Graph::Names& Graph::names() {
  if (parent_) return parent_->graph().names();
  if (!names_) names_ = std::make_unique<Names>();
  return *names_;
}

std::vector<Value*> Graph::required_inputs() const {
  std::vector<Value*> required = inputs_;
  std::erase_if(required, [](const Value* input) { return input->constant.has_value(); });
  return required;
}

std::vector<Value*> Graph::constants() const {
  std::vector<Value*> live;
  for (const std::vector<Value>& block : values_) {
    for (const Value& value : block) {
      const bool is_needed = !value.uses_.empty() || value.is_output() || value.is_input_;
      if (value.constant && is_needed) live.push_back(const_cast<Value*>(&value));
    }
  }
  return live;
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> list;
  for (Node* node = first_; node; node = node->next_) list.push_back(node);
  return list;
}

std::vector<Node*> Graph::all_nodes() const {
  std::vector<Node*> list;
  collect_nodes(*this, list);
  return list;
}

std::vector<Graph*> Graph::all_graphs() const {
  std::vector<Graph*> list = {const_cast<Graph*>(this)};
  for (const Node* node : all_nodes()) {
    for (Graph* subgraph : node->subgraphs()) list.push_back(subgraph);
  }
  return list;
}

std::vector<Value*> Graph::all_values() const {
  std::vector<Value*> list;
  for (const Graph* graph : all_graphs()) {
    for (Value* input : graph->required_inputs()) list.push_back(input);
    for (Value* constant : graph->constants()) list.push_back(constant);
    for (const Node* node = graph->first_; node; node = node->next_) {
      for (Value* output : node->outputs_) {
        if (output) list.push_back(output);
      }
    }
  }
  return list;
}

std::string Graph::unique_value_name(std::string_view stem) { return names().values.claim(stem); }
std::string Graph::unique_node_name(std::string_view stem) { return names().nodes.claim(stem); }

Value* Graph::add_value(std::string exact_name, ValueType type) {
  names().values.insert(exact_name);
  Value* value = append_item(values_);
  value->graph_ = this;
  value->name = std::move(exact_name);
  value->type = std::move(type);
  return value;
}

Value* Graph::add_constant(std::string_view stem, Weight weight) {
  Value* value = add_value(unique_value_name(stem));
  value->set_constant(std::move(weight));
  return value;
}

Node* Graph::add_node(Node* position, std::string op_type, std::string exact_name, const std::vector<Value*>& inputs) {
  names().nodes.insert(exact_name);
  Node* node = append_item(nodes_);
  node->graph_ = this;
  node->op_type = std::move(op_type);
  node->name = std::move(exact_name);
  node->set_inputs(inputs);
  link(node, position);
  return node;
}

Value* Graph::emit(Node* position, std::string op_type, std::string_view stem, const std::vector<Value*>& inputs,
                   ValueType type, std::map<std::string, Attribute, std::less<>> attributes) {
  Node* node = add_node(position, std::move(op_type), unique_node_name(stem), inputs);
  node->attributes = std::move(attributes);
  node->set_output(0, add_value(unique_value_name(stem), std::move(type)));
  return node->output();
}

void Graph::link(Node* node, Node* position) {
  if (position && (position->graph_ != this || position->erased_)) {
    throw InternalError("can't insert before ", *position, ", which is not in this graph");
  }
  node->next_ = position;
  node->previous_ = position ? position->previous_ : last_;
  (node->previous_ ? node->previous_->next_ : first_) = node;
  (position ? position->previous_ : last_) = node;
}

void Graph::unlink(Node* node) {
  (node->previous_ ? node->previous_->next_ : first_) = node->next_;
  (node->next_ ? node->next_->previous_ : last_) = node->previous_;
}

void Graph::erase(Node* node) {
  if (node->erased_) return;
  for (Graph* subgraph : node->subgraphs()) {
    for (size_t i = 0; i < subgraph->outputs_.size(); ++i) subgraph->set_output(i, nullptr);
    for (Node* inner : subgraph->nodes()) subgraph->erase(inner);
  }
  node->set_inputs({});
  for (size_t i = 0; i < node->outputs_.size(); ++i) node->set_output(i, nullptr);
  node->graph_->unlink(node);
  node->erased_ = true;
}

void Graph::set_inputs(std::vector<Value*> values) {
  for (Value* value : inputs_) value->is_input_ = false;
  inputs_ = std::move(values);
  for (Value* value : inputs_) value->is_input_ = true;
}

void Graph::set_output(size_t index, Value* value) {
  if (index >= outputs_.size()) outputs_.resize(index + 1);
  if (Value* old = outputs_[index])
    old->output_of_.erase(std::find(old->output_of_.begin(), old->output_of_.end(), this));
  outputs_[index] = value;
  if (value) value->output_of_.push_back(this);
}

}  // namespace mpconvert
