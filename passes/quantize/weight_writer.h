// Writes a weight's codes, and the nodes that turn them back into floats.
#pragma once

#include "passes/quantize/candidates.h"
#include "passes/quantize/qdq_writer.h"

namespace mpconvert {

// One weight of the rewritten graph, and what replaces it.
struct WeightSite {
  Use use;
  const WeightOperand& weight;  // as the prepared graph has it
  const QuantizedWeight& codes;
  float factor = 1;  // on its scales: Gemm's alpha
};

// The bytes of signed codes, each plus 8 or 128: one or two to a byte.
Weight unsigned_codes(const Weight& codes, const Shape& shape);
// The graph that holds the float weight.
Graph& home_of(const WeightSite& site);

class WeightWriter {
 public:
  WeightWriter(QdqWriter& writer, const TargetProfile& target) : writer_(writer), target_(target) {}

  // y = MatMul(x, W)  ->  y = MatMul(x, DequantizeLinear(codes, scales)), for a kernel that computes on the codes.
  // `integer_kernel` says that the input is quantized too, and `as_unsigned` stores the codes plus 128.
  void dequantize(const WeightSite& site, bool integer_kernel, bool as_unsigned = false);
  // y = Conv(x, W)  ->  y = Conv(x, Mul(Cast(codes), scales)). Runtimes fold this when they load the model, whereas
  // they would run a DequantizeLinear on every call, or quantize the node's input to go with it.
  void expand(const WeightSite& site);
  // The same for 4-bit codes in blocks, with zero points.
  void expand_blocks(const WeightSite& site);
  // y = Gather(T, ids)  ->  y = Mul(Cast(Gather(codes, ids)), Gather(scales, ids)), which expands only those rows.
  void look_up(const WeightSite& site);

  // The scales as they are written, for a weight without blocks.
  static std::vector<float> channel_scales(const WeightSite& site);

 private:
  Value* block_scales(const WeightSite& site, Graph& home, bool transposed, const std::string& stem);

  QdqWriter& writer_;
  const TargetProfile& target_;
  std::map<std::pair<const Value*, const Value*>, Value*> expanded_;  // by codes and scales
};

}  // namespace mpconvert
