// Matches the items of two lists whose rows can't be recognized by their floats: see pair_rows.h for those that can.
#pragma once

#include "validation/confidence.h"
#include "validation/output_role.h"

namespace mpconvert {

struct MatchedItems {
  Tensor actual;  // in the expected order and shape. Where an item has no partner, it holds the expected one
  Tally matched;  // of the items in the longer list
};

// The axis that lists the items. Absent if the role does not explain how the shapes differ.
std::optional<int64_t> find_item_axis(const OutputRole& role, const Shape& expected, const Shape& actual);

// Both tensors are fp32, and are paired in order, or int64, and are paired if equal. Absent if there is no such axis.
std::optional<MatchedItems> match_items(const OutputRole& role, const Tensor& expected, const Tensor& actual);

}  // namespace mpconvert
