#pragma once

#include <optional>

#include "graph/weight.h"
#include "passes/weight_only/block_quantizer.h"

namespace mpconvert {

// A weight in one block format. It is rounded once, when a part is first read; large results then wait in a mapped
// temporary file, so memory does not grow with the model.
struct BlockWeight {
  BlockFormat format;
  Weight codes, scales;  // the scales are fp32
  std::optional<Weight> zero_points;

  // `importance` is as in quantize_blocks().
  static BlockWeight deferred(const Weight& source, const MatrixLayout& layout, const BlockFormat& format,
                              const std::vector<float>& importance = {});
  // Rounded at once, as `inputs` is too large to keep.
  static BlockWeight compensated(const Weight& source, const MatrixLayout& layout, const BlockFormat& format,
                                 const InputCorrelation& inputs);
};

}  // namespace mpconvert
