#include <algorithm>

#include "core/error.h"
#include "graph/graph.h"

namespace mpconvert {
namespace {

template <class T>
const T* find_attribute(const Node& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return nullptr;
  if (const T* value = std::get_if<T>(&found->second)) return value;
  if (std::holds_alternative<OpaqueAttribute>(found->second)) throw UnsupportedError("the type of attribute ", name);
  throw InputError("attribute ", name, " of ", node, " has the wrong type");
}

template <class T>
T attribute_or(const Node& node, std::string_view name, T fallback) {
  const T* value = find_attribute<T>(node, name);
  return value ? *value : std::move(fallback);
}

}  // namespace

bool Node::is_any(std::initializer_list<std::string_view> types) const {
  return domain.empty() && std::find(types.begin(), types.end(), op_type) != types.end();
}

const Weight* Node::constant_input(size_t index) const {
  const Value* value = input(index);
  return value && value->constant ? &*value->constant : nullptr;
}

void Node::set_input(size_t index, Value* value) {
  if (index >= inputs_.size()) {
    inputs_.resize(index + 1);
    use_positions_.resize(index + 1);
  }
  if (Value* old = inputs_[index]) {
    const Use moved = old->uses_[use_positions_[index]] = old->uses_.back();
    moved.node->use_positions_[moved.index] = use_positions_[index];
    old->uses_.pop_back();
  }
  inputs_[index] = value;
  if (!value) return;
  use_positions_[index] = value->uses_.size();
  value->uses_.push_back({this, index});
}

void Node::set_inputs(const std::vector<Value*>& values) {
  for (size_t i = 0; i < values.size(); ++i) set_input(i, values[i]);
  for (size_t i = values.size(); i < inputs_.size(); ++i) set_input(i, nullptr);
  inputs_.resize(values.size());
}

void Node::set_output(size_t index, Value* value) {
  if (index >= outputs_.size()) outputs_.resize(index + 1);
  if (outputs_[index]) outputs_[index]->producer_ = nullptr;
  if (value && value->producer_) {
    std::vector<Value*>& siblings = value->producer_->outputs_;
    *std::find(siblings.begin(), siblings.end(), value) = nullptr;
  }
  outputs_[index] = value;
  if (value) value->producer_ = this;
}

int64_t Node::integer(std::string_view attribute, int64_t fallback) const {
  return attribute_or(*this, attribute, fallback);
}

float Node::real(std::string_view attribute, float fallback) const { return attribute_or(*this, attribute, fallback); }

std::string Node::text(std::string_view attribute, std::string_view fallback) const {
  return attribute_or(*this, attribute, std::string(fallback));
}

std::vector<int64_t> Node::integers(std::string_view attribute, std::vector<int64_t> fallback) const {
  return attribute_or(*this, attribute, std::move(fallback));
}

std::vector<float> Node::reals(std::string_view attribute, std::vector<float> fallback) const {
  return attribute_or(*this, attribute, std::move(fallback));
}

std::vector<std::string> Node::texts(std::string_view attribute, std::vector<std::string> fallback) const {
  return attribute_or(*this, attribute, std::move(fallback));
}

const Weight* Node::tensor(std::string_view attribute) const { return find_attribute<Weight>(*this, attribute); }

Graph* Node::subgraph(std::string_view attribute) const {
  const auto* graph = find_attribute<std::shared_ptr<Graph>>(*this, attribute);
  return graph ? graph->get() : nullptr;
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const auto& [attribute, value] : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&value)) graphs.push_back(graph->get());
  }
  return graphs;
}

Graph& Node::add_subgraph(const std::string& attribute) {
  const auto graph = std::make_shared<Graph>(this);
  attributes.insert_or_assign(attribute, graph);
  return *graph;
}

void append_text(std::string& out, const Node& node) {
  const bool by_output = node.name.empty() && node.output();
  out += cat(printable(node.op_type), " node ", quote(by_output ? node.output()->name : node.name));
}

}  // namespace mpconvert
