// Between the graph and ONNX's Protobuf classes. Only for files in graph/: it is slow to compile.
//
// A "skeleton" is a proto whose large tensors are placeholders: external data at location #N, an index into a table.
#pragma once

#include <onnx/onnx_pb.h>

#include "graph/graph.h"

namespace mpconvert {

// Tensors of at most this many bytes stay in a skeleton, where shape inference can read them.
inline constexpr size_t kSmallTensorBytes = 1024;

using WeightTable = std::vector<Weight>;
// Supplies a tensor whose data is external, given its checked type and shape.
using ExternalReader = std::function<Weight(const onnx::TensorProto&, DType, const Shape&)>;

// Empty if the tensor has no such entry.
std::string external_entry(const onnx::TensorProto& tensor, std::string_view key);
void set_external_entry(onnx::TensorProto& tensor, const std::string& key, const std::string& value);
// Reads the placeholders of a skeleton. The table must outlive the reader.
ExternalReader placeholder_reader(const WeightTable& table);

Weight read_weight(const onnx::TensorProto& tensor, const ExternalReader& external);
ValueType read_type(const onnx::TypeProto& proto);
// Sorts nodes into running order, and turns Constant nodes into initializers. InputErrors for what is unsound.
Model read_model(onnx::ModelProto& proto, const ExternalReader& external);

enum class TypeDetail : uint8_t {
  declared,  // value_info only where the original file had it, or where inference could not restore it
  inferred,  // the same, without the declared shapes that inference has not confirmed
  all,
  file,  // as `declared`, with what only a saved file needs: the inputs' defaults, and sparse storage
};

void write_type(const ValueType& type, onnx::TypeProto& proto);
// Subgraphs are written in full.
void write_node(const Node& node, onnx::NodeProto& proto, WeightTable& table);
void write_skeleton(const Model& model, TypeDetail detail, onnx::ModelProto& proto, WeightTable& table);

// The hash of a model, from those of its files.
std::string combine_hashes(std::vector<std::string> hashes);

}  // namespace mpconvert
