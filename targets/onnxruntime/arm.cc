#include "targets/onnxruntime/arm.h"

#include <cmath>

#include "graph/schema.h"
#include "graph/splice.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

// The optimizer hands fp16 pools to channels-last kernels, which exist for one version of each operator alone.
constexpr int64_t kFirstMaxPoolOpset = 12, kLastAveragePoolOpset = 18;

double window_size(const Node& pool) {
  double size = 1;
  for (const int64_t length : pool.integers("kernel_shape")) size *= static_cast<double>(length);
  if (pool.has("kernel_shape")) return size;
  const auto& shape = pool.input(0)->type.shape;
  if (!shape) return INFINITY;
  for (size_t axis = 2; axis < shape->size(); ++axis)
    size *= (*shape)[axis].size < 0 ? INFINITY : static_cast<double>((*shape)[axis].size);
  return size;
}

bool is_refused(const Node& node, int64_t opset) {
  // The fp16 MaxPool writes no indices.
  if (node.is("MaxPool")) return opset < kFirstMaxPoolOpset || node.output(1);
  return node.is("AveragePool") && opset > kLastAveragePoolOpset;
}

void widen_if_fp16(Node& node) {
  if (!node.output() || node.input(0)->dtype() != DType::fp16) return;
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    Value* input = node.input(index);
    if (input && input->dtype() == DType::fp16)
      node.set_input(index, emit_cast(node.graph(), &node, input, DType::fp32, short_stem(input->name) + "_w"));
  }
  Value &result = *node.output(), *wide = detach_result(result, "_w");
  wide->type.dtype = DType::fp32;
  produce(result, node.next(), "Cast", "_n", {wide})->attributes["to"] = static_cast<int64_t>(DType::fp16);
}

}  // namespace

std::string arm_fp16_obstacle(const Node& node) {
  // So many terms of one sign lose 3 of fp16's 11 bits. From 2,048 on the sum stops growing, or it overflows first.
  constexpr double kLongestWindow = 128;
  const bool is_long = has_trait(node, kAveragePool) && node.input(0) && window_size(node) > kLongestWindow;
  return is_long ? "a long sum, which Arm's kernel adds up in fp16" : "";
}

int64_t least_arm_fp16_opset(const Node& node) {
  return node.is("MaxPool") && !node.output(1) ? kFirstMaxPoolOpset : 0;
}

void widen_refused_pools(Model& model) {
  for (Node* node : model.graph->all_nodes()) {
    if (is_refused(*node, model.opset())) widen_if_fp16(*node);
  }
}

void widen_packed_layers(Model& model) {
  for (Node* node : model.graph->all_nodes()) {
    if (node->domain == kMicrosoftDomain && node->op_type == "MatMulNBits") widen_if_fp16(*node);
  }
}

}  // namespace mpconvert
