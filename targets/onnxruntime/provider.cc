#include "targets/onnxruntime/provider.h"

#include <bit>

#include "core/text.h"
#include "graph/node_rewriter.h"
#include "graph/splice.h"
#include "targets/onnxruntime/optimizer.h"

namespace mpconvert {
namespace {

constexpr int64_t kLeastFusedBlock = 16;
constexpr int64_t kLargestFolded = int64_t{1} << 30;  // the default of constant folding, from release 1.27

// Gather(Cast(table)) -> Cast(Gather(table)), where the Cast would widen the whole table on every call.
void widen_after_lookups(Model& model, const TargetProfile& target) {
  for (Node* node : model.graph->all_nodes()) {
    Node* cast = node->is("Gather") ? node->input(0)->producer() : nullptr;
    const Weight* table = cast && cast->is("Cast") ? cast->constant_input(0) : nullptr;
    if (!table || target.folds_floats(table->size())) continue;
    Value &result = *node->output(), *rows = detach_result(result, "_n");
    rows->type.dtype = table->dtype();
    node->set_input(0, cast->input(0));
    produce(result, node->next(), "Cast", "_w", {rows})->attributes = cast->attributes;
    if (!is_needed(cast->output())) cast->graph().erase(cast);
  }
}

}  // namespace

bool is_fused_block(int64_t block) {
  return block >= kLeastFusedBlock && std::has_single_bit(static_cast<uint64_t>(block));
}

int64_t low_bit_activation_block(const Node& node) {
  constexpr int64_t kBlockOfChannelScales = 32;
  const Node* dequantizer = dequantizer_of(node.input(1));
  if (!dequantizer || !is_integer(dequantizer->input(0)->dtype()) || is_dequantized(node.input(0))) return 0;
  const int64_t stated = dequantizer->integer("block_size", 0), block = stated > 0 ? stated : kBlockOfChannelScales;
  const bool is_plain = node.integer("transA", 0) == 0 && node.integer("transB", 0) == 0 &&
                        node.real("alpha", 1) == 1 && node.real("beta", 1) == 1;
  return is_plain && is_fused_block(block) ? block : 0;
}

OrtProvider::OrtProvider() {
  contrib_domain = kMicrosoftDomain;
  weights = {DType::int4, DType::int8};
  folds_dequantizers = false;
  in_onnx_runtime = true;
  largest_folded = kLargestFolded;
}

std::string OrtProvider::block_caveat(int64_t block) const {
  if (is_fused_block(block)) return {};
  return cat("ONNX Runtime will not fuse blocks of ", block, " into its low-bit MatMul: it takes powers of two from ",
             kLeastFusedBlock);
}

void OrtProvider::legalize(Model& model, const std::set<std::string>& quantized) const {
  widen_after_lookups(model, *this);
  avoid_optimizer_faults(model, quantized);
}

}  // namespace mpconvert
