#include "targets/onnxruntime/packed_kernels.h"

#include "graph/schema.h"
#include "graph/splice.h"

namespace mpconvert {

void write_packed_operator(Model& model, Node& node, const PackedOperands& operands) {
  constexpr int64_t kInt8Accuracy = 4, kFloatAccuracy = 1;  // MatMulNBits' levels
  constexpr size_t kZeroPoints = 3;
  const int64_t blocks = operands.depth / operands.block, block_bytes = operands.block * operands.bits / 8;
  node.attributes = {{"bits", operands.bits}, {"block_size", operands.block}};
  if (operands.role == WeightRole::table) {
    node.set_inputs({operands.codes({operands.channels, blocks * block_bytes}), node.input(1), operands.scales});
    node.op_type = "GatherBlockQuantized";
    node.attributes["quantize_axis"] = int64_t{1};  // CUDA's kernel has another default than the schema
  } else {
    Value* bias = node.input(2);
    node.set_inputs({node.input(0), operands.codes({operands.channels, blocks, block_bytes}), operands.scales});
    // CUDA 1.27, DirectML and JSEP refuse the bias input. The providers that take it fuse the Add themselves.
    if (bias) {
      Value& result = *node.output();
      produce(result, node.next(), "Add", "_bias", {detach_result(result, "_p"), bias});
    }
    node.op_type = "MatMulNBits";
    node.attributes.insert({{"K", operands.depth}, {"N", operands.channels}});
    if (operands.rounds_input)
      node.attributes["accuracy_level"] = *operands.rounds_input ? kInt8Accuracy : kFloatAccuracy;
  }
  if (operands.zero_points) node.set_input(kZeroPoints, operands.zero_points);
  node.domain = kMicrosoftDomain;
  model.opsets.emplace(kMicrosoftDomain, 1);
}

}  // namespace mpconvert
