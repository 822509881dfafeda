// Finds the outputs whose rows come in the order that a TopK, NonMaxSuppression or the like has given them.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace mpconvert {

struct RowOrder {
  std::string selector;  // the first result of the node that picked the rows
  int64_t axis;          // from the end
  int64_t list_axes;     // how many axes lie before the rows in that node: each of their places has its own order
};

// Follows each axis back through what treats its rows alike: a decoder, a Gather, padding. Absent if none leads to
// such a node, as where a router's choice is summed away.
std::optional<RowOrder> find_row_order(const Value& output);

}  // namespace mpconvert
