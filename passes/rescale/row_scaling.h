// Recognizes what scale_rows() writes.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace mpconvert {

struct RowScaling {
  bool is_signed;  // the peak is the largest magnitude, not the largest value
};

// For a Div of a value by no less than the peak of each of its rows.
std::optional<RowScaling> find_row_scaling(const Node& node);

}  // namespace mpconvert
