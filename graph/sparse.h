// Weights that are mostly zeros.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// The flat positions of the elements that are not zero, if storing only those, with their int64 positions, takes fewer
// bytes than `dense_bits` for each element. Absent for sub-byte types, which ONNX Runtime can't read sparse.
std::optional<std::vector<int64_t>> sparse_positions(const Weight& weight, double dense_bits);

// Whether the weight, saved sparse as it is, is smaller than it would be at `bits` an element. Rounding that turns
// zeros into other values, and types that can't be sparse, would then make the file grow.
inline bool is_smaller_sparse(const Model& model, const Weight& weight, double bits) {
  return model.has_sparse_weights && sparse_positions(weight, bits);
}

}  // namespace mpconvert
