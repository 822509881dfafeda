#include "graph/onnx_tools.h"

#include <onnx/checker.h>
#include <onnx/defs/parser.h>
#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>

#include <array>
#include <unordered_map>

#include "core/error.h"
#include "graph/edit.h"
#include "graph/extra_schemas.h"
#include "graph/function_defaults.h"
#include "graph/onnx_io.h"
#include "graph/opset_upgrades.h"
#include "graph/proto.h"
#include "graph/schema.h"

namespace mpconvert {
namespace {

constexpr char kHiddenDomain[] = "mpconvert.unchecked";

struct Skeleton {
  Skeleton(const Model& model, TypeDetail detail) { write_skeleton(model, detail, proto, weights); }

  google::protobuf::Arena arena;
  onnx::ModelProto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  WeightTable weights;
};

std::string first_line(std::string_view message) { return printable(message.substr(0, message.find('\n'))); }

void take_types(const onnx::GraphProto& proto, Graph& graph) {
  std::unordered_map<std::string_view, const onnx::TypeProto*> types;
  for (const auto* list : {&proto.value_info(), &proto.input(), &proto.output()}) {
    for (const auto& described : *list) types[described.name()] = &described.type();
  }
  const auto take = [&](Value* value) {
    const auto found = value ? types.find(value->name) : types.end();
    if (found == types.end() || value->constant) return;
    if (!graph.parent() && value->is_input() && value->type.shape && value->dtype() != DType::undefined) return;
    ValueType type = read_type(*found->second);
    if (type.kind == ValueType::Kind::unknown) return;
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      if (std::string& symbol = (*type.shape)[axis].symbol; symbol.starts_with("unk__")) symbol.clear();
    }
    value->type = std::move(type);
  };
  for (Value* input : graph.inputs()) take(input);
  int index = 0;
  for (const Node* node = graph.first_node(); node; node = node->next(), ++index) {
    for (Value* output : node->outputs()) take(output);
    for (const auto& attribute : proto.node(index).attribute()) {
      if (attribute.has_g()) take_types(attribute.g(), *node->subgraph(attribute.name()));
    }
  }
}

// Returns what went wrong, or an empty string.
std::string try_inference(Model& model, bool strict) {
  Skeleton skeleton(model, TypeDetail::inferred);
  try {
    onnx::shape_inference::InferShapes(skeleton.proto, &all_schemas(),
                                       onnx::ShapeInferenceOptions(false, strict, true));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return first_line(error.what());
  }
  take_types(skeleton.proto.graph(), *model.graph);
  return {};
}

// Inference stops at an unknown operator, but MatMul(x, w) still says that x and its result have the type of w.
void share_element_types(const Node& node, const Model& model) {
  const auto is_untyped = [](const Value* value) { return value && value->type.kind == ValueType::Kind::unknown; };
  if (std::none_of(node.inputs().begin(), node.inputs().end(), is_untyped) &&
      std::none_of(node.outputs().begin(), node.outputs().end(), is_untyped))
    return;
  const OperatorSignature* signature = find_signature(node.domain, node.op_type, model.opset(node.domain));
  // The inputs of control flow share a type parameter without sharing a type.
  if (!signature || signature->inputs.empty() || !node.subgraphs().empty()) return;
  std::vector<std::pair<Value*, const Formal*>> slots;
  for (size_t i = 0; i < node.inputs().size(); ++i) slots.emplace_back(node.input(i), &signature->input(i));
  for (size_t i = 0; i < node.outputs().size(); ++i) slots.emplace_back(node.output(i), &signature->output(i));
  for (const auto& [value, formal] : slots) {
    for (const auto& [known, known_formal] : slots) {
      if (!is_untyped(value) || !known || known->type.kind != ValueType::Kind::tensor) continue;
      if (known_formal->type_parameter == formal->type_parameter)
        value->type = {ValueType::Kind::tensor, known->dtype()};
    }
  }
}

// After a rewrite or a wrong declaration, the types that were known may contradict each other.
void forget_inner_types(Model& model) {
  for (const Node* node : model.graph->all_nodes()) {
    const bool inferable = find_signature(node->domain, node->op_type, model.opset(node->domain)) != nullptr;
    for (Value* value : node->outputs()) {
      if (!value || (value->is_output() && !node->graph().parent())) continue;
      value->type.shape.reset();
      if (inferable && !value->is_output()) value->extras.clear();
    }
  }
}

// Replaces the model's graph by that of a proto that one of ONNX's tools made, and restores what such tools drop.
void adopt(Model& model, onnx::ModelProto& proto, const WeightTable& weights) {
  Model rebuilt = read_model(proto, placeholder_reader(weights));
  std::unordered_map<std::string_view, const Node*> old_nodes;
  std::unordered_map<std::string_view, const Value*> old_values;
  for (const Node* node : model.graph->all_nodes()) old_nodes.emplace(node->name, node);
  for (const Value* value : model.graph->all_values()) old_values.emplace(value->name, value);
  for (Node* node : rebuilt.graph->all_nodes()) {
    const auto old = old_nodes.find(node->name);
    if (!node->name.empty() && old != old_nodes.end()) node->extras = old->second->extras;
  }
  for (Value* value : rebuilt.graph->all_values()) {
    const auto old = old_values.find(value->name);
    if (!value->is_input() && !value->is_output()) value->extras.clear();
    if (old == old_values.end()) continue;
    value->extras = old->second->extras;
    value->initializer_extras = old->second->initializer_extras;
    if (!value->graph().parent() && (value->is_input() || value->is_output())) value->type = old->second->type;
  }
  rebuilt.graph->extras = model.graph->extras;
  model.graph = std::move(rebuilt.graph);
  model.opsets = rebuilt.opsets;
  model.functions = rebuilt.functions;
  model.has_sparse_weights |= rebuilt.has_sparse_weights;
}

// ONNX's checker refuses what it does not know in the standard domain, so such nodes move to another for its sake.
void hide_extra_operators(onnx::GraphProto& graph, int64_t opset, std::vector<onnx::NodeProto*>& hidden) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.domain().empty() && find_extra_schema("", node.op_type(), opset)) {
      hidden.emplace_back(&node)->set_domain(kHiddenDomain);
    }
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) hide_extra_operators(*attribute.mutable_g(), opset, hidden);
    }
  }
}

// ONNX's shape inference divides by these or indexes with them unchecked, and would crash.
void check_bounds(const Node& node) {
  struct Bound {
    std::string_view op_type, attribute;
    int64_t least, most;
  };
  constexpr int64_t kMaxAxes = 1024, kAny = INT64_MAX;
  constexpr std::array kBounds{
      Bound{"Attention", "q_num_heads", 1, kAny},
      Bound{"Attention", "kv_num_heads", 1, kAny},
      Bound{"GatherND", "batch_dims", 0, kMaxAxes},
      Bound{"LayerNormalization", "axis", -kMaxAxes, kMaxAxes},
  };
  for (const auto& [op_type, attribute, least, most] : kBounds) {
    const int64_t value = node.is(op_type) ? node.integer(attribute, least) : least;
    if (value < least || value > most) throw InputError(node, " is invalid: ", attribute, " can't be ", value);
  }
  const Value* part = node.is("SplitToSequence") ? node.input(1) : nullptr;
  if (part && part->constant && part->constant->shape().empty() && scalar_constant(part).value_or(1) < 1) {
    throw InputError(node, " is invalid: its parts must have a length of at least 1");
  }
}

// ONNX's checker lets a bias of any length pass, and rewrites that fold or move it would build on it.
void check_bias(const Node& node) {
  if (!node.is_any({"Gemm", "Conv", "ConvTranspose"})) return;
  const Weight *weights = node.constant_input(1), *bias = node.constant_input(2);
  if (!weights || !bias || weights->shape().size() < 2 || bias->shape().empty()) return;
  const bool is_gemm = node.is("Gemm");
  const bool outputs_first = is_gemm ? node.integer("transB", 0) != 0 : node.is("Conv");
  const int64_t listed = weights->shape()[outputs_first ? 0 : 1],
                length = is_gemm ? bias->shape().back() : bias->size();
  const int64_t groups = node.is("ConvTranspose") ? std::max<int64_t>(node.integer("group", 1), 1) : 1;
  if ((length % groups == 0 && length / groups == listed) || (is_gemm && length == 1)) return;
  throw InputError(node, " is invalid: a bias of shape ", bias->shape(), " does not fit weights of shape ",
                   weights->shape());
}

void check_graph_nodes(const onnx::GraphProto& graph, const Model& model) {
  for (const onnx::NodeProto& node : graph.node()) {
    const auto* schema =
        onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(model.opset(node.domain())), node.domain());
    const bool is_extra = find_extra_schema(node.domain(), node.op_type(), model.opset(node.domain()));
    try {
      if (schema && !schema->deprecated() && !is_extra) schema->Verify(node);
    } catch (const std::runtime_error& error) {
      throw InputError(printable(node.op_type()), " node ", quote(node.name()),
                       " is invalid: ", first_line(error.what()));
    }
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) check_graph_nodes(attribute.g(), model);
    }
  }
}

// Counts the nodes that inlining would give: a few lines of functions that each call the next twice can ask for
// billions.
class InlinedSize {
 public:
  explicit InlinedSize(const onnx::ModelProto& model) {
    for (const auto& function : model.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}].proto = &function;
    }
  }

  int64_t of(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, int depth = 0) {
    constexpr int kMaxDepth = 64;
    constexpr int64_t kMaxNodes = 5'000'000;
    if (depth > kMaxDepth) throw InputError("they call themselves, or nest deeper than the limit of ", kMaxDepth);
    int64_t total = 0;
    for (const onnx::NodeProto& node : nodes) {
      const auto callee = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (callee != functions_.end() && callee->second.size < 0) {
        callee->second.size = of(callee->second.proto->node(), depth + 1);
      }
      total += callee == functions_.end() ? 1 : 1 + callee->second.size;
      for (const auto& attribute : node.attribute())
        total += attribute.has_g() ? of(attribute.g().node(), depth + 1) : 0;
      if (total > kMaxNodes) throw InputError("they would exceed the limit of ", kMaxNodes, " nodes");
    }
    return total;
  }

 private:
  struct Function {
    const onnx::FunctionProto* proto = nullptr;
    int64_t size = -1;
  };
  std::map<std::array<std::string_view, 3>, Function> functions_;
};

}  // namespace

void infer_types(Model& model) {
  if (!try_inference(model, true).empty()) {
    forget_inner_types(model);
    const std::string fault = try_inference(model, false);
    if (!fault.empty()) throw InputError("its types disagree: ", fault);
  }
  // Forward, backward and forward again reaches both sides of each unknown operator.
  std::vector<Node*> nodes = model.graph->all_nodes();
  for (int pass = 0; pass < 3; ++pass, std::reverse(nodes.begin(), nodes.end())) {
    for (const Node* node : nodes) share_element_types(*node, model);
  }
}

void check_nodes(const Model& model) {
  check_graph_nodes(Skeleton(model, TypeDetail::declared).proto.graph(), model);
  for (const Node* node : model.graph->all_nodes()) {
    check_bounds(*node);
    check_bias(*node);
  }
}

std::string find_onnx_fault(const Model& model) {
  Skeleton skeleton(model, TypeDetail::declared);
  try {
    // The full check, without the copy of the model that check_model would make for it.
    std::vector<onnx::NodeProto*> hidden;
    hide_extra_operators(*skeleton.proto.mutable_graph(), model.opset(), hidden);
    skeleton.proto.add_opset_import()->set_domain(kHiddenDomain);
    // Later file formats only add element types, which the loader refuses.
    skeleton.proto.set_ir_version(std::min<int64_t>(skeleton.proto.ir_version(), onnx::IR_VERSION));
    onnx::checker::check_model(skeleton.proto);
    for (onnx::NodeProto* node : hidden) node->clear_domain();
    onnx::shape_inference::InferShapes(skeleton.proto, &all_schemas(), onnx::ShapeInferenceOptions(true, 1));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return first_line(error.what());
  }
  return {};
}

void inline_functions(Model& model) {
  if (model.functions.empty()) return;
  Skeleton skeleton(model, TypeDetail::declared);
  std::vector<std::string> domains;
  for (const auto& function : skeleton.proto.functions()) {
    domains.push_back(function.domain());
    // The inliner leaves out the domains that only a function's body imports.
    for (const auto& opset : function.opset_import()) {
      if (model.opsets.emplace(opset.domain(), opset.version()).second) *skeleton.proto.add_opset_import() = opset;
    }
  }
  try {
    InlinedSize(skeleton.proto).of(skeleton.proto.graph().node());
    spell_out_defaults(skeleton.proto);
    onnx::inliner::InlineLocalFunctions(skeleton.proto, true);
  } catch (const std::exception& error) {
    throw InputError("its local functions can't be inlined: ", first_line(error.what()));
  }
  adopt(model, skeleton.proto, skeleton.weights);
  for (const Node* node : model.graph->all_nodes()) std::erase(domains, node->domain);
  for (const std::string& domain : domains) {
    if (!domain.empty() && model.functions.empty()) model.opsets.erase(domain);
  }
}

size_t raise_opset(Model& model, int64_t opset) {
  if (opset <= model.opset()) return 0;
  Model raised = model.clone();
  const size_t rewritten = upgrade_nodes(raised, opset);
  // From opset 13 on, a version that needs no upgrade only adds types.
  if (rewritten > 0 || model.opset() < 13) {
    try {
      infer_types(raised);
    } catch (const InputError& error) {
      throw UnsupportedError("the model can't be raised to opset ", opset, ": ", error.what());
    }
    if (const std::string fault = find_onnx_fault(raised); !fault.empty() && find_onnx_fault(model).empty()) {
      throw UnsupportedError("the model can't be raised to opset ", opset, ": ", fault);
    }
  }
  model = std::move(raised);
  return rewritten;
}

Model parse_model(std::string_view text) {
  const size_t start = text.find_first_not_of(" \t\r\n");
  const bool has_header = start != std::string_view::npos && text[start] == '<';
  const std::string whole = cat(has_header ? "" : "<ir_version: 8, opset_import: [\"\" : 17]>\n", text);
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, whole.c_str());
  if (!status.IsOK()) throw InputError(status.ErrorMessage());
  const WeightTable none;
  Model model = read_model(proto, placeholder_reader(none));
  infer_types(model);
  return model;
}

}  // namespace mpconvert
