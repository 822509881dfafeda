// From the graph to a skeleton ModelProto.
#include "core/error.h"
#include "core/string_tensor.h"
#include "graph/declared_shapes.h"
#include "graph/proto.h"
#include "graph/schema.h"
#include "graph/sparse.h"

namespace mpconvert {
namespace {

using Proto = onnx::AttributeProto;

void restore(google::protobuf::MessageLite& proto, const std::string& bytes) {
  if (!bytes.empty() && !proto.ParseFromString(bytes)) throw InternalError("can't parse a part of the model again");
}

class Writer {
 public:
  Writer(const Model* model, TypeDetail detail, WeightTable& table) : model_(model), detail_(detail), table_(table) {}

  void write(const Graph& graph, onnx::GraphProto& proto) {
    restore(proto, graph.extras);
    proto.set_name(graph.name.empty() ? "graph" : graph.name);
    for (const Value* input : graph.inputs()) write(*input, *proto.add_input());
    for (const Value* output : graph.outputs()) write(*output, *proto.add_output());
    const auto describe = [&](const Value* value) {
      if (value && is_described(*value)) write(*value, *proto.add_value_info());
    };
    for (const Value* input : graph.inputs()) {
      // Inference would take a default for a constant.
      if (input->default_value && detail_ == TypeDetail::file) {
        write_initializer(*input, input->default_value->converted(input->dtype()), proto);
      }
    }
    for (const Value* constant : graph.constants()) {
      if (write_sparse(*constant, proto)) continue;
      write_initializer(*constant, *constant->constant, proto);
      describe(constant);
    }
    for (const Node* node = graph.first_node(); node; node = node->next()) {
      write(*node, *proto.add_node());
      for (const Value* output : node->outputs()) describe(output);
    }
  }

  void write(const Node& node, onnx::NodeProto& proto) {
    restore(proto, node.extras);
    if (!node.name.empty()) proto.set_name(node.name);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    proto.set_op_type(node.op_type);
    for (const Value* input : node.inputs()) proto.add_input(input ? input->name : "");
    for (const Value* output : node.outputs()) proto.add_output(output ? output->name : "");
    for (const auto& [name, attribute] : node.attributes) {
      Proto& written = *proto.add_attribute();
      std::visit([&](const auto& value) { set(value, written); }, attribute);
      written.set_name(name);
    }
  }

 private:
  void write_initializer(const Value& value, const Weight& weight, onnx::GraphProto& graph) {
    onnx::TensorProto& tensor = *graph.add_initializer();
    restore(tensor, value.initializer_extras);
    tensor.set_name(value.name);
    write(weight, tensor);
  }

  // As a Constant node where the opset allows it: ONNX's checker takes a sparse initializer for a sparse operand.
  bool write_sparse(const Value& value, onnx::GraphProto& graph) const {
    const Weight& weight = *value.constant;
    if (detail_ != TypeDetail::file || !model_->has_sparse_weights || weight.byte_size() <= kSmallTensorBytes)
      return false;
    const auto positions = sparse_positions(weight, info(weight.dtype()).bits);
    if (!positions) return false;
    onnx::SparseTensorProto sparse;
    sparse.mutable_dims()->Assign(weight.shape().begin(), weight.shape().end());
    const auto fill = [&](onnx::TensorProto& tensor, DType dtype) {
      tensor.set_data_type(static_cast<int>(dtype));
      tensor.add_dims(std::ssize(*positions));
      return tensor.mutable_raw_data();
    };
    fill(*sparse.mutable_indices(), DType::int64)
        ->assign(reinterpret_cast<const char*>(positions->data()), positions->size() * sizeof(int64_t));
    const Tensor dense = weight.load();
    const size_t width = storage_bytes(dense.dtype(), 1);
    std::string& values = *fill(*sparse.mutable_values(), dense.dtype());
    for (const int64_t at : *positions) values.append(reinterpret_cast<const char*>(dense.bytes()) + at * width, width);
    sparse.mutable_values()->set_name(value.name);
    if (model_->opset() < 11) {
      *graph.add_sparse_initializer() = std::move(sparse);
      return true;
    }
    onnx::NodeProto& node = *graph.add_node();
    node.set_op_type("Constant");
    node.add_output(value.name);
    Proto& attribute = *node.add_attribute();
    attribute.set_name("sparse_value");
    attribute.set_type(Proto::SPARSE_TENSOR);
    *attribute.mutable_sparse_tensor() = std::move(sparse);
    return true;
  }

  bool is_described(const Value& value) const {
    if (value.is_input() || value.is_output() || value.type.kind == ValueType::Kind::unknown) return false;
    if (!value.extras.empty()) return true;
    const Node* producer = value.producer();
    if (!producer || value.dtype() == DType::undefined) return false;
    if (detail_ == TypeDetail::all) return true;
    const OperatorSignature* signature =
        find_signature(producer->domain, producer->op_type, model_->opset(producer->domain));
    return !signature || (!signature->is_standard && detail_ == TypeDetail::file);
  }

  void write(const Value& value, onnx::ValueInfoProto& proto) const {
    restore(proto, value.extras);
    proto.set_name(value.name);
    if (value.type.kind == ValueType::Kind::unknown) return;
    // Every graph keeps its interface, and a runtime may know of a custom operator's results only what it is told.
    const bool is_told =
        value.is_input() || value.is_output() || (value.producer() && !value.producer()->domain.empty());
    const bool as_declared = is_told && (detail_ == TypeDetail::declared || detail_ == TypeDetail::file);
    write_type(as_declared ? declared_type(value) : value.type, *proto.mutable_type());
  }

  void write(const Weight& weight, onnx::TensorProto& proto) {
    proto.set_data_type(static_cast<int>(weight.dtype()));
    proto.mutable_dims()->Assign(weight.shape().begin(), weight.shape().end());
    if (weight.dtype() == DType::string) {
      for (std::string& text : to_strings(weight.load())) proto.add_string_data(std::move(text));
      return;
    }
    // A long list of integers may still be shapes or split sizes.
    const bool may_be_sizes = weight.dtype() == DType::int64 && weight.shape().size() == 1 && weight.size() <= 8192;
    if (weight.byte_size() > kSmallTensorBytes && !may_be_sizes) {
      set_external_entry(proto, "location", cat('#', table_.size()));
      return table_.push_back(weight);
    }
    const Tensor contents = weight.load();
    proto.set_raw_data(contents.bytes(), contents.byte_size());
  }

  // clang-format off
  static void set(int64_t value, Proto& to) { to.set_type(Proto::INT); to.set_i(value); }
  static void set(float value, Proto& to) { to.set_type(Proto::FLOAT); to.set_f(value); }
  static void set(const std::string& value, Proto& to) { to.set_type(Proto::STRING); to.set_s(value); }
  static void set(const ValueType& type, Proto& to) { to.set_type(Proto::TYPE_PROTO); write_type(type, *to.mutable_tp()); }
  static void set(const OpaqueAttribute& opaque, Proto& to) { restore(to, opaque.bytes); }
  void set(const Weight& weight, Proto& to) { to.set_type(Proto::TENSOR); write(weight, *to.mutable_t()); }
  void set(const std::shared_ptr<Graph>& graph, Proto& to) { to.set_type(Proto::GRAPH); write(*graph, *to.mutable_g()); }
  // clang-format on
  static void set(const std::vector<int64_t>& list, Proto& to) {
    to.set_type(Proto::INTS);
    to.mutable_ints()->Assign(list.begin(), list.end());
  }
  static void set(const std::vector<float>& list, Proto& to) {
    to.set_type(Proto::FLOATS);
    to.mutable_floats()->Assign(list.begin(), list.end());
  }
  static void set(const std::vector<std::string>& list, Proto& to) {
    to.set_type(Proto::STRINGS);
    for (const std::string& text : list) to.add_strings(text);
  }

  const Model* model_;  // not needed for TypeDetail::all
  TypeDetail detail_;
  WeightTable& table_;
};

// The file format that came with an opset. Format 4 is the first whose initializers need not be inputs.
int64_t least_ir_version(int64_t opset) {
  constexpr std::pair<int64_t, int64_t> kFirstOpsets[] = {{28, 14}, {25, 13}, {24, 12}, {23, 11}, {21, 10},
                                                          {19, 9},  {15, 8},  {12, 7},  {11, 6},  {10, 5}};
  for (const auto& [first_opset, ir_version] : kFirstOpsets) {
    if (opset >= first_opset) return ir_version;
  }
  return 4;
}

}  // namespace

void write_type(const ValueType& type, onnx::TypeProto& proto) {
  using enum ValueType::Kind;
  if (type.kind == unknown || type.kind == other) return;
  onnx::TypeProto* element = &proto;
  if (type.kind == optional_tensor || type.kind == optional_sequence)
    element = element->mutable_optional_type()->mutable_elem_type();
  if (type.kind == sequence || type.kind == optional_sequence)
    element = element->mutable_sequence_type()->mutable_elem_type();
  onnx::TypeProto::Tensor& written = *element->mutable_tensor_type();
  written.set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return written.clear_shape();
  // Dimensions are edited in place, which keeps their denotations.
  auto& dims = *written.mutable_shape()->mutable_dim();
  if (dims.size() != std::ssize(*type.shape)) dims.Clear();
  for (int axis = 0; axis < std::ssize(*type.shape); ++axis) {
    auto& dim = axis < dims.size() ? dims[axis] : *dims.Add();
    const Dim& wanted = (*type.shape)[axis];
    dim.clear_value();
    if (wanted.size >= 0) {
      dim.set_dim_value(wanted.size);
    } else if (!wanted.symbol.empty()) {
      dim.set_dim_param(wanted.symbol);
    }
  }
}

void write_node(const Node& node, onnx::NodeProto& proto, WeightTable& table) {
  Writer(nullptr, TypeDetail::all, table).write(node, proto);
}

void write_skeleton(const Model& model, TypeDetail detail, onnx::ModelProto& proto, WeightTable& table) {
  restore(proto, model.extras);
  proto.set_ir_version(std::max(model.ir_version, least_ir_version(model.opset())));
  for (const auto& [domain, version] : model.opsets) {
    onnx::OperatorSetIdProto& opset = *proto.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  for (const auto& [key, value] : model.metadata) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  for (const std::string& function : model.functions) restore(*proto.add_functions(), function);
  Writer(&model, detail, table).write(*model.graph, *proto.mutable_graph());
}

}  // namespace mpconvert
