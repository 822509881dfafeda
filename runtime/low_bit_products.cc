#include "runtime/low_bit_products.h"

#include <bit>

#include "graph/product.h"
#include "kernels/microsoft/quantized_weights.h"
#include "kernels/operand.h"

namespace mpconvert {

void round_as_fused(Step& step) {
  constexpr int64_t kLeastBlock = 16, kBlockOfChannelScales = 32;
  const Node& node = *step.node;
  if (!has_trait(node, kMatrixProduct) || !node.input(1) || !step.inputs[1]->constant || is_dequantized(node.input(0)))
    return;
  const Node* dequantizer = node.input(1)->producer();
  if (!dequantizer || !dequantizer->is("DequantizeLinear") || !is_integer(dequantizer->input(0)->dtype())) return;
  const int64_t stated = dequantizer->integer("block_size", 0), block = stated > 0 ? stated : kBlockOfChannelScales;
  const bool is_plain = node.integer("transA", 0) == 0 && node.integer("transB", 0) == 0 &&
                        node.real("alpha", 1) == 1 && node.real("beta", 1) == 1 &&
                        step.inputs[1]->constant->shape().size() == 2;
  if (!is_plain || block < kLeastBlock || !std::has_single_bit(static_cast<uint64_t>(block))) return;
  step.kernel = [product = std::move(step.kernel), block](Call& call) {
    call.inputs[0] = {rounded_in_blocks(dense(call.inputs[0]), block)};
    product(call);
  };
}

}  // namespace mpconvert
