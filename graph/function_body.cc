#include "graph/function_body.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include "graph/clone.h"
#include "graph/edit.h"
#include "graph/onnx_tools.h"
#include "graph/opset_upgrades.h"
#include "graph/proto.h"

namespace mpconvert {
namespace {

constexpr char kLocalDomain[] = "mpconvert.body";

bool find_function(const onnx::OpSchema& schema, const Node& node, const onnx::NodeProto& call, int opset,
                   onnx::FunctionProto& function) {
  if (const onnx::FunctionProto* fixed = schema.HasFunction() ? schema.GetFunction(opset) : nullptr) {
    function = *fixed;
    return true;
  }
  if (!schema.HasContextDependentFunction()) return false;
  std::vector<onnx::TypeProto> types(node.inputs().size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (node.input(i)) write_type(node.input(i)->type, types[i]);
  }
  return schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(call, types), function, opset);
}

void declare(const Value& value, onnx::ValueInfoProto& proto) {
  proto.set_name(value.name);
  write_type(value.type, *proto.mutable_type());
}

// An operator that a later opset replaces runs as its replacement.
std::optional<FunctionBody> upgraded_body(const Node& node, int64_t opset) {
  constexpr int64_t kOpsetWithoutExperiments = 10;
  const std::vector<Value*> arguments = distinct_arguments(node);
  Model body = isolate_node(node, arguments, {{"", opset}});
  if (opset >= kOpsetWithoutExperiments || upgrade_nodes(body, kOpsetWithoutExperiments) == 0) return std::nullopt;
  infer_types(body);
  return FunctionBody{std::move(body), arguments};
}

}  // namespace

std::optional<FunctionBody> function_body(const Node& node, int64_t opset) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type, static_cast<int>(opset));
  if (!node.domain.empty()) return std::nullopt;
  if (!schema || (node.is("Scan") && opset == 8)) return upgraded_body(node, opset);

  // The node becomes a call of a local function, which ONNX's inliner then expands.
  onnx::ModelProto proto;
  WeightTable weights;
  proto.set_ir_version(onnx::IR_VERSION);
  proto.add_opset_import()->set_version(opset);
  const std::vector<Value*> arguments = distinct_arguments(node);
  for (const Value* value : arguments) declare(*value, *proto.mutable_graph()->add_input());
  for (const Value* value : node.outputs()) {
    if (value) declare(*value, *proto.mutable_graph()->add_output());
  }
  onnx::NodeProto& call = *proto.mutable_graph()->add_node();
  write_node(node, call, weights);
  for (const auto& [name, attribute] : schema->attributes()) {
    if (!node.has(name) && attribute.default_value.has_name()) *call.add_attribute() = attribute.default_value;
  }
  try {
    onnx::FunctionProto& function = *proto.add_functions();
    if (!find_function(*schema, node, call, static_cast<int>(opset), function)) return std::nullopt;
    *function.mutable_opset_import() = proto.opset_import();
    function.set_domain(kLocalDomain);
    call.set_domain(kLocalDomain);
    onnx::inliner::InlineLocalFunctions(proto);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return std::nullopt;  // its builder needs a type that is unknown, or refuses an attribute
  }
  Model body = read_model(proto, placeholder_reader(weights));
  make_names_unique(body);
  infer_types(body);
  return FunctionBody{std::move(body), arguments};
}

}  // namespace mpconvert
