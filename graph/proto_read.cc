// From a ModelProto to the graph.
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "core/cast.h"
#include "core/error.h"
#include "core/string_tensor.h"
#include "graph/proto.h"

namespace mpconvert {
namespace {

using Proto = onnx::AttributeProto;

std::string canonical_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

// Visits each name that a node reads from its own scope or an outer one.
void for_each_read(const onnx::NodeProto& node, FunctionRef<void(const std::string&)> visit) {
  for (const std::string& input : node.input()) visit(input);
  for (const Proto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& graph = attribute.g();
    std::unordered_set<std::string_view> local;
    for (const auto& input : graph.input()) local.insert(input.name());
    for (const auto& initializer : graph.initializer()) local.insert(initializer.name());
    for (const auto& inner : graph.node()) local.insert(inner.output().begin(), inner.output().end());
    const auto visit_outer = [&](const std::string& name) {
      if (!local.contains(name)) visit(name);
    };
    for (const auto& inner : graph.node()) for_each_read(inner, visit_outer);
    for (const auto& output : graph.output()) visit_outer(output.name());
  }
}

// ONNX asks for sorted nodes, but runtimes accept any order and graph editors rely on that. A sorted list stays as it
// is.
std::vector<int> running_order(const onnx::GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& output : graph.node(i).output()) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }
  std::vector<std::vector<int>> readers(graph.node_size());
  std::vector<int> waiting(graph.node_size()), order;
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for_each_read(graph.node(i), [&](const std::string& name) {
      if (const auto found = producers.find(name); found != producers.end()) {
        readers[found->second].push_back(i);
        ++waiting[i];
      }
    });
    if (waiting[i] == 0) ready.push(i);
  }
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (waiting[i] == 0) continue;
    throw InputError("the graph has a cycle, at or before ", printable(graph.node(i).op_type()), " node ",
                     quote(graph.node(i).name()));
  }
  return order;
}

Weight densify(const onnx::SparseTensorProto& sparse, const ExternalReader& external) {
  const Tensor values = read_weight(sparse.values(), external).load();
  const std::vector<int64_t> indices = to_integers(read_weight(sparse.indices(), external).load());
  const Shape shape(sparse.dims().begin(), sparse.dims().end());
  const int64_t size = element_count(shape);
  const Shape strides = std::ssize(indices) == values.size() ? Shape{1} : strides_of(shape);
  const size_t width = info(values.dtype()).bits / 8;
  const auto refuse = [&] { throw InputError("sparse tensor ", quote(sparse.values().name()), " has bad indices"); };
  if (width == 0 || indices.size() != values.size() * strides.size()) refuse();
  std::vector<int64_t> offsets(values.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    const int64_t stride = strides[i % strides.size()];
    if (size == 0 || indices[i] < 0 || indices[i] >= size / stride) refuse();
    if ((offsets[i / strides.size()] += indices[i] * stride) >= size) refuse();
  }
  return Weight::deferred(values.dtype(), shape, [=] {
    Tensor dense = Tensor::zeros(values.dtype(), shape);
    for (size_t i = 0; i < offsets.size(); ++i) {
      std::memcpy(dense.mutable_bytes() + offsets[i] * width, values.bytes() + i * width, width);
    }
    return dense;
  });
}

bool has_sparse_weights(const onnx::GraphProto& graph) {
  for (const auto& node : graph.node()) {
    for (const Proto& attribute : node.attribute()) {
      if (attribute.has_sparse_tensor() || (attribute.has_g() && has_sparse_weights(attribute.g()))) return true;
    }
  }
  return graph.sparse_initializer_size() > 0;
}

// Early exporters left the type out.
Proto::AttributeType kind_of(const Proto& attribute) {
  if (attribute.type() != Proto::UNDEFINED) return attribute.type();
  if (attribute.has_i()) return Proto::INT;
  if (attribute.has_f()) return Proto::FLOAT;
  if (attribute.has_s()) return Proto::STRING;
  if (attribute.has_t()) return Proto::TENSOR;
  if (attribute.has_g()) return Proto::GRAPH;
  if (attribute.floats_size()) return Proto::FLOATS;
  return attribute.strings_size() ? Proto::STRINGS : Proto::INTS;
}

// What stays serialized must not point into files that the output won't have.
void internalize(Proto& attribute, const ExternalReader& external) {
  const auto embed = [&](onnx::TensorProto& tensor) {
    if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return;
    const Tensor contents = read_weight(tensor, external).load();
    tensor.clear_data_location();
    tensor.clear_external_data();
    tensor.set_raw_data(contents.bytes(), contents.byte_size());
  };
  const auto embed_graph = [&](onnx::GraphProto& graph) {
    for (auto& tensor : *graph.mutable_initializer()) embed(tensor);
    for (auto& node : *graph.mutable_node()) {
      for (Proto& inner : *node.mutable_attribute()) internalize(inner, external);
    }
  };
  if (attribute.has_t()) embed(*attribute.mutable_t());
  if (attribute.has_g()) embed_graph(*attribute.mutable_g());
  for (auto& tensor : *attribute.mutable_tensors()) embed(tensor);
  for (auto& graph : *attribute.mutable_graphs()) embed_graph(graph);
}

class GraphReader {
 public:
  GraphReader(Graph& graph, const GraphReader* outer, const ExternalReader& external)
      : graph_(graph), outer_(outer), external_(external) {}

  // Empties `proto` of all that the graph models.
  void read(onnx::GraphProto& proto) {
    for (auto& tensor : *proto.mutable_initializer()) read_initializer(tensor);
    for (const auto& sparse : proto.sparse_initializer())
      define(sparse.values().name())->set_constant(densify(sparse, external_));
    std::vector<Value*> inputs;
    for (const auto& input : proto.input()) {
      const auto found = scope_.find(input.name());
      Value* value = found != scope_.end() && (found->second->constant || found->second->producer())
                         ? found->second
                         : define(input.name());
      if (!value->producer()) inputs.push_back(declare(value, input));
    }
    graph_.set_inputs(std::move(inputs));
    for (const int index : running_order(proto)) read_node(*proto.mutable_node(index));
    for (const auto& described : proto.value_info()) {
      const auto found = scope_.find(described.name());
      if (found != scope_.end() && !found->second->is_input()) declare(found->second, described);
    }
    for (int i = 0; i < proto.output_size(); ++i) {
      Value* value = find(proto.output(i).name());
      if (!value) throw InputError("nothing computes the output ", quote(proto.output(i).name()));
      graph_.set_output(i, &value->graph() == &graph_ && !value->is_input() ? declare(value, proto.output(i)) : value);
    }
    graph_.name = proto.name();
    proto.clear_name();
    proto.clear_node();
    proto.clear_initializer();
    proto.clear_sparse_initializer();
    proto.clear_input();
    proto.clear_output();
    proto.clear_value_info();
    graph_.extras = proto.SerializeAsString();
  }

 private:
  Value* find(const std::string& name) const {
    const auto found = scope_.find(name);
    return found != scope_.end() ? found->second : outer_ ? outer_->find(name) : nullptr;
  }

  Value* define(const std::string& name) {
    if (name.empty()) throw InputError("an input or a weight has no name");
    Value* value = graph_.add_value(name);
    if (!scope_.emplace(name, value).second) throw InputError("the value ", quote(name), " is defined twice");
    return value;
  }

  static Value* declare(Value* value, const onnx::ValueInfoProto& described) {
    if (!value->constant && described.has_type()) value->type = read_type(described.type());
    value->extras = described.SerializeAsString();
    return value;
  }

  void read_initializer(onnx::TensorProto& tensor) {
    Value* value = define(tensor.name());
    value->set_constant(read_weight(tensor, external_));
    onnx::TensorProto rest;
    if (tensor.has_doc_string()) rest.set_doc_string(tensor.doc_string());
    rest.mutable_metadata_props()->Swap(tensor.mutable_metadata_props());
    value->initializer_extras = rest.SerializeAsString();
  }

  std::optional<Weight> constant_of(const onnx::NodeProto& node) const {
    if (node.op_type() != "Constant" || !canonical_domain(node.domain()).empty()) return std::nullopt;
    if (node.attribute_size() != 1 || node.output_size() != 1) return std::nullopt;
    const Proto& value = node.attribute(0);
    switch (kind_of(value)) {
      case Proto::TENSOR:
        return read_weight(value.t(), external_);
      case Proto::SPARSE_TENSOR:
        return densify(value.sparse_tensor(), external_);
      case Proto::FLOAT:
        return Tensor::scalar(value.f());
      case Proto::INT:
        return Tensor::scalar<int64_t>(value.i());
      case Proto::FLOATS:
        return Tensor::vector(std::vector<float>(value.floats().begin(), value.floats().end()));
      case Proto::INTS:
        return Tensor::vector(Shape(value.ints().begin(), value.ints().end()));
      case Proto::STRING:
        return string_tensor({}, {&value.s(), 1});
      case Proto::STRINGS:
        return string_tensor({value.strings_size()}, std::vector(value.strings().begin(), value.strings().end()));
      default:
        return std::nullopt;
    }
  }

  void read_node(onnx::NodeProto& proto) {
    if (auto weight = constant_of(proto)) return define(proto.output(0))->set_constant(std::move(*weight));
    Node* node = graph_.add_node(nullptr, proto.op_type(), proto.name(), {});
    node->domain = canonical_domain(proto.domain());
    for (int i = 0; i < proto.input_size(); ++i) {
      const std::string& name = proto.input(i);
      node->set_input(i, name.empty() ? nullptr : find(name));
      if (!name.empty() && !node->input(i)) throw InputError(*node, " reads ", quote(name), ", which nothing defines");
    }
    for (Proto& attribute : *proto.mutable_attribute()) {
      // Replacing a subgraph would free nodes that outer values still list as their readers.
      if (node->has(attribute.name()))
        throw InputError(*node, " has the attribute ", quote(attribute.name()), " twice");
      if (kind_of(attribute) == Proto::GRAPH) {
        GraphReader(node->add_subgraph(attribute.name()), this, external_).read(*attribute.mutable_g());
      } else {
        node->attributes.emplace(attribute.name(), read_attribute(attribute));
      }
    }
    for (int i = 0; i < proto.output_size(); ++i) {
      node->set_output(i, proto.output(i).empty() ? nullptr : define(proto.output(i)));
    }
    proto.clear_name();
    proto.clear_op_type();
    proto.clear_domain();
    proto.clear_input();
    proto.clear_output();
    proto.clear_attribute();
    node->extras = proto.SerializeAsString();
  }

  Attribute read_attribute(Proto& attribute) const {
    switch (kind_of(attribute)) {
      case Proto::INT:
        return int64_t{attribute.i()};
      case Proto::FLOAT:
        return attribute.f();
      case Proto::STRING:
        return attribute.s();
      case Proto::INTS:
        return Shape(attribute.ints().begin(), attribute.ints().end());
      case Proto::FLOATS:
        return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
      case Proto::STRINGS:
        return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
      case Proto::TENSOR:
        return read_weight(attribute.t(), external_);
      case Proto::TYPE_PROTO:
        if (ValueType type = read_type(attribute.tp()); type.kind != ValueType::Kind::other) return type;
        break;
      default:
        break;
    }
    internalize(attribute, external_);
    return OpaqueAttribute{attribute.SerializeAsString()};
  }

  Graph& graph_;
  const GraphReader* outer_;
  const ExternalReader& external_;
  std::unordered_map<std::string, Value*> scope_;
};

}  // namespace

ValueType read_type(const onnx::TypeProto& proto) {
  using enum ValueType::Kind;
  if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) return {};
  const bool is_optional = proto.has_optional_type();
  const onnx::TypeProto& held = is_optional ? proto.optional_type().elem_type() : proto;
  const bool is_sequence = held.has_sequence_type();
  const onnx::TypeProto& element = is_sequence ? held.sequence_type().elem_type() : held;
  const int number = element.tensor_type().elem_type();
  if (!element.has_tensor_type() || number < 0 || number >= kDTypeCount) return {other};
  ValueType type{is_optional ? (is_sequence ? optional_sequence : optional_tensor) : (is_sequence ? sequence : tensor),
                 static_cast<DType>(number)};
  if (!element.tensor_type().has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : element.tensor_type().shape().dim()) {
    type.shape->push_back({dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1, dim.dim_param()});
  }
  return type;
}

Model read_model(onnx::ModelProto& proto, const ExternalReader& external) {
  Model model;
  model.has_sparse_weights = has_sparse_weights(proto.graph());
  GraphReader(*model.graph, nullptr, external).read(*proto.mutable_graph());
  model.ir_version = proto.ir_version();
  for (const auto& opset : proto.opset_import()) model.opsets[canonical_domain(opset.domain())] = opset.version();
  model.file_opset = model.opset();
  for (const auto& entry : proto.metadata_props()) model.metadata.emplace_back(entry.key(), entry.value());
  for (auto& function : *proto.mutable_functions()) {
    for (auto& node : *function.mutable_node()) {
      for (Proto& attribute : *node.mutable_attribute()) internalize(attribute, external);
    }
    model.functions.push_back(function.SerializeAsString());
  }
  proto.clear_graph();
  proto.clear_ir_version();
  proto.clear_opset_import();
  proto.clear_metadata_props();
  proto.clear_functions();
  model.extras = proto.SerializeAsString();
  return model;
}

}  // namespace mpconvert
