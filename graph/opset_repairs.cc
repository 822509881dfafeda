#include "graph/opset_repairs.h"

#include <algorithm>

#include "core/cast.h"
#include "core/error.h"

namespace mpconvert {
namespace {

// Before opset 11, coordinates were asymmetric, and nearest rounded down when enlarging and up when shrinking.
void repair_resize(Node& node) {
  node.attributes.insert_or_assign("coordinate_transformation_mode", std::string("asymmetric"));
  if (node.text("mode", "nearest") != "nearest") return;
  const std::vector<float> scales =
      node.constant_input(2) ? to_floats(node.constant_input(2)->load()) : std::vector<float>();
  const bool shrinks = std::any_of(scales.begin(), scales.end(), [](float scale) { return scale < 1; });
  if (shrinks && std::any_of(scales.begin(), scales.end(), [](float scale) { return scale > 1; })) {
    throw UnsupportedError(node, " both shrinks and enlarges, which later opsets round differently");
  }
  node.attributes.insert_or_assign("nearest_mode", std::string(shrinks ? "ceil" : "floor"));
}

// Before opset 13, it worked on all axes from `axis` on, taken as one.
void repair_hardmax(Node& node) {
  Value *input = node.input(0), *output = node.output();
  const int64_t axis = node.integer("axis", 1);
  node.attributes.insert_or_assign("axis", int64_t{-1});
  if (axis == -1 || (input->type.shape && axis == std::ssize(*input->type.shape) - 1)) return;
  Graph& graph = node.graph();
  node.set_input(0, graph.emit(&node, "Flatten", node.name + "/rows", {input}, {}, {{"axis", axis}}));
  Value* shape = graph.emit(&node, "Shape", node.name + "/shape", {input}, {});
  node.set_output(0, graph.add_value(graph.unique_value_name(node.name + "/flat")));
  graph.add_node(node.next(), "Reshape", graph.unique_node_name(node.name), {node.output(), shape})
      ->set_output(0, output);
}

// The converter moves the fill value to an input only in the mode that uses it.
void repair_pad(Node& node) { node.attributes.erase("value"); }

struct Repair {
  std::string_view op_type;
  int64_t changed_in;
  void (*apply)(Node&);
};

constexpr Repair kRepairs[] = {{"Resize", 11, repair_resize}, {"Pad", 11, repair_pad}, {"Hardmax", 13, repair_hardmax}};

}  // namespace

void repair_converted_nodes(Model& model, int64_t old_opset) {
  for (Node* node : model.graph->all_nodes()) {
    for (const Repair& repair : kRepairs) {
      if (node->is(repair.op_type) && old_opset < repair.changed_in && model.opset() >= repair.changed_in)
        repair.apply(*node);
    }
  }
}

}  // namespace mpconvert
