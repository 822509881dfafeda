#include "targets/onnxruntime/provider.h"

#include <bit>

#include "core/text.h"
#include "targets/onnxruntime/optimizer.h"

namespace mpconvert {
namespace {

constexpr int64_t kLeastFusedBlock = 16;

}  // namespace

bool is_fused_block(int64_t block) {
  return block >= kLeastFusedBlock && std::has_single_bit(static_cast<uint64_t>(block));
}

OrtProvider::OrtProvider() {
  contrib_domain = kMicrosoftDomain;
  weights = {DType::int4, DType::int8};
  folds_dequantizers = false;
}

std::string OrtProvider::block_caveat(int64_t block) const {
  if (is_fused_block(block)) return {};
  return cat("ONNX Runtime will not fuse blocks of ", block, " into its low-bit MatMul: it takes powers of two from ",
             kLeastFusedBlock);
}

void OrtProvider::legalize(Model& model, const std::set<std::string>& quantized) const {
  avoid_optimizer_faults(model, quantized);
}

}  // namespace mpconvert
