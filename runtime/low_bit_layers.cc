#include "runtime/low_bit_layers.h"

#include "graph/linear_layer.h"
#include "kernels/microsoft/quantized_weights.h"
#include "kernels/operand.h"

namespace mpconvert {

void round_as_fused(Step& step, int64_t (*block_of)(const Node&)) {
  const Node& node = *step.node;
  if (!has_trait(node, kMatMulOrGemm) || !node.input(1) || !step.inputs[1]->constant) return;
  const int64_t block = step.inputs[1]->constant->shape().size() == 2 ? block_of(node) : 0;
  if (block == 0) return;
  step.kernel = [linear = std::move(step.kernel), block](Call& call) {
    call.inputs[0] = {rounded_in_blocks(dense(call.inputs[0]), block)};
    linear(call);
  };
}

}  // namespace mpconvert
