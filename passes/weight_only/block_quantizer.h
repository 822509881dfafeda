// Rounds a weight matrix to integers that share a scale in blocks.
#pragma once

#include "core/tensor.h"

namespace mpconvert {

class InputCorrelation;

struct BlockFormat {
  DType dtype = DType::int4;  // or int8
  int64_t block_size = 32;
  bool symmetric = false;  // no zero points
};

// A weight as a matrix: each of its `columns` has `depth` elements that a product sums over, cut into blocks.
struct MatrixLayout {
  int64_t depth = 0, columns = 0;
  // Whether the shape is [columns, depth] rather than [depth, columns].
  bool source_by_column = false, stored_by_column = false;

  int64_t blocks(const BlockFormat& format) const { return (depth - 1) / format.block_size + 1; }
  Shape stored_shape(int64_t rows) const { return stored_by_column ? Shape{columns, rows} : Shape{rows, columns}; }
};

// The inputs of a DequantizeLinear.
struct BlockTensors {
  Tensor codes, scales, zero_points;  // the last is not defined if the format is symmetric
};

// `weights` are fp32 and finite. Each block's scale minimizes its squared error, times the `importance` of each input
// (empty: all alike). With `inputs`, each rounding error is made up for by the weights not yet rounded, as in GPTQ.
BlockTensors quantize_blocks(const Tensor& weights, const MatrixLayout& layout, const BlockFormat& format,
                             std::vector<float> importance, const InputCorrelation* inputs);

}  // namespace mpconvert
