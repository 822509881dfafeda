// Pairs up the items of two lists whose order or length may differ, such as the boxes that two detectors kept.
#pragma once

#include "validation/confidence.h"
#include "validation/output_role.h"

namespace mpconvert {

struct MatchedItems {
  Tensor actual;  // in the expected order and shape. Where an item has no partner, it holds the expected one
  Tally matched;  // of the items in the longer list
};

// Both tensors are fp32, and are paired by distance, or int64, and are paired if equal. Absent if the role does not
// explain how their shapes differ.
std::optional<MatchedItems> match_items(const OutputRole& role, const Tensor& expected, const Tensor& actual);

}  // namespace mpconvert
