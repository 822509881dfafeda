// Small graphs in ONNX's text syntax, for the tests of passes and targets.
#pragma once

#include <gmock/gmock.h>

#include "core/random.h"
#include "core/text.h"
#include "graph/edit.h"
#include "graph/onnx_io.h"
#include "graph/onnx_tools.h"

namespace mpconvert {

inline Tensor normal_tensor(const Shape& shape, uint64_t seed, float spread = 1) {
  Tensor tensor(DType::fp32, shape);
  Random random(seed);
  for (float& element : tensor.mutable_values<float>()) element = spread * static_cast<float>(random.normal());
  return tensor;
}

// Each node is named after its first output. Inputs whose names begin with a capital become seeded weights.
inline Model small_graph(std::string_view text, int opset = 21) {
  const char* microsoft = text.find("com.microsoft.") == std::string_view::npos ? "" : ", \"com.microsoft\" : 1";
  Model model = parse_model(cat("<ir_version: 10, opset_import: [\"\" : ", opset, microsoft, "]>\n", text));
  std::vector<Value*> inputs = model.graph->inputs();
  std::erase_if(inputs, [seed = uint64_t{0}](Value* input) mutable {
    if (!std::isupper(input->name[0])) return false;
    input->set_constant(Weight(normal_tensor(*input->type.static_shape(), ++seed, 0.2F)).converted(input->dtype()));
    return true;
  });
  model.graph->set_inputs(inputs);
  for (Node* node : model.graph->all_nodes()) node->name = node->output()->name;
  make_names_unique(model);
  infer_types(model);
  return model;
}

inline Node& node_named(const Model& model, std::string_view name) {
  for (Node* node : model.graph->all_nodes()) {
    if (node->name == name) return *node;
  }
  throw std::out_of_range(cat("no node is named ", name));
}

inline std::string operators(const Model& model) {
  std::vector<std::string> types;
  for (const Node* node : model.graph->all_nodes()) types.push_back(node->op_type);
  return join(types, " ");
}

}  // namespace mpconvert
