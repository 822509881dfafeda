#pragma once

#include <vector>

#include "passes/weight_only/block_weight.h"

namespace mpconvert {

// How a node reads a weight, which decides the nodes that dequantize it.
enum class WeightRole : uint8_t {
  right_factor,  // of a MatMul or Gemm: stored [depth, columns], the form that runtimes fuse
  table,         // of a Gather: rows are looked up first, and only those are dequantized
  other,         // stored [columns, depth] and reshaped
};

// One weight in each format that a search may choose. Nodes that read it alike share this.
struct StoredWeight {
  WeightRole role;
  std::string name;
  Shape shape;  // as the prepared graph has it
  MatrixLayout layout;
  BlockWeight int8;
  std::optional<BlockWeight> int4;
};

struct WeightOnlyTuning {
  std::vector<std::pair<size_t, std::shared_ptr<const StoredWeight>>> inputs;  // by the node's input index
};

}  // namespace mpconvert
