// Writes packed weights, and ONNX Runtime's operators that read them.
#pragma once

#include "passes/quantize/weight_writer.h"

namespace mpconvert {

class PackedWriter {
 public:
  PackedWriter(Model& model, QdqWriter& writer, const TargetProfile& target)
      : model_(model), writer_(writer), target_(target) {}

  // y = MatMul(x, W)    ->  y = MatMulNBits(x, codes, scales)
  // y = Gather(T, ids)  ->  y = GatherBlockQuantized(codes, ids, scales)
  // The node keeps its name. All readers of a weight share its codes and scales.
  void write(const WeightSite& site);

 private:
  Value* codes(const WeightSite& site, const Shape& shape);
  Value* scales(const WeightSite& site);
  Value* bytes(Graph& graph, const Shape& shape, const std::vector<uint8_t>& values);

  Model& model_;
  QdqWriter& writer_;
  const TargetProfile& target_;
  std::map<std::pair<const Graph*, const QuantizedWeight*>, Value*> codes_;
  std::map<std::tuple<const Graph*, const QuantizedWeight*, DType, float>, Value*> scales_;
};

}  // namespace mpconvert
