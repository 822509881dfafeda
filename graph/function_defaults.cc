#include "graph/function_defaults.h"

#include <array>
#include <map>
#include <set>

namespace mpconvert {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using Names = std::set<std::string>;

class Specializer {
 public:
  explicit Specializer(onnx::ModelProto& model) : model_(model) {
    for (const auto& function : model.functions()) {
      originals_[{function.domain(), function.name(), function.overload()}] = function;
    }
    model.clear_functions();
  }

  // `given` names the attributes that the enclosing function has values for.
  void visit(Nodes& nodes, const Names& given) {
    for (onnx::NodeProto& node : nodes) {
      auto& attributes = *node.mutable_attribute();
      const auto is_unset = [&](const auto& attribute) {
        return !attribute.ref_attr_name().empty() && !given.contains(attribute.ref_attr_name());
      };
      attributes.erase(std::remove_if(attributes.begin(), attributes.end(), is_unset), attributes.end());
      for (auto& attribute : attributes) {
        if (attribute.has_g()) visit(*attribute.mutable_g()->mutable_node(), given);
      }
      const auto callee = originals_.find({node.domain(), node.op_type(), node.overload()});
      if (callee != originals_.end()) specialize(node, callee->second);
    }
  }

 private:
  void specialize(onnx::NodeProto& call, const onnx::FunctionProto& callee) {
    Names given;
    for (const auto& attribute : call.attribute()) given.insert(attribute.name());
    for (const auto& fallback : callee.attribute_proto()) {
      if (given.insert(fallback.name()).second) *call.add_attribute() = fallback;
    }
    const auto [entry, is_new] = overloads_.try_emplace({&callee, given}, std::to_string(overloads_.size()));
    call.set_overload(entry->second);
    if (!is_new) return;
    onnx::FunctionProto& copy = *model_.add_functions() = callee;
    copy.set_overload(entry->second);
    visit(*copy.mutable_node(), given);
  }

  onnx::ModelProto& model_;
  std::map<std::array<std::string, 3>, onnx::FunctionProto> originals_;
  std::map<std::pair<const onnx::FunctionProto*, Names>, std::string> overloads_;
};

}  // namespace

void spell_out_defaults(onnx::ModelProto& model) {
  Specializer(model).visit(*model.mutable_graph()->mutable_node(), {});
}

}  // namespace mpconvert
