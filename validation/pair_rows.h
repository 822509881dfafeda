// Pairs the rows of two models' outputs where their order means nothing. Outputs whose rows one node has picked, such
// as boxes, scores and classes, are paired together.
#pragma once

#include "validation/confidence.h"
#include "validation/output_role.h"

namespace mpconvert {

struct RowPairs {
  // For each of the original's rows: the other model's, or -1.
  std::vector<int64_t> nearest;
  std::vector<int64_t> same;  // the same, without those that are another item altogether
  Tally matched;              // of the rows in the longer list, padding aside
};

// One for each output. Null for those that are compared in order. The tensors are fp32, or undefined.
std::vector<std::shared_ptr<const RowPairs>> pair_rows(const std::vector<const OutputRole*>& roles,
                                                       const std::vector<Tensor>& expected,
                                                       const std::vector<Tensor>& actual);

// `actual` in the expected order and shape. Where a row has no partner, it holds the expected one.
Tensor in_expected_order(const OutputRole& role, const std::vector<int64_t>& partners, const Tensor& expected,
                         const Tensor& actual);

}  // namespace mpconvert
