#pragma once

#include "core/tensor.h"

namespace mpconvert {

// A tensor's shape as [outer, length, inner] around one axis. An axis that the tensor lacks stands for its last.
struct AxisView {
  int64_t outer = 1, length = 1, inner = 1;

  AxisView(const Shape& shape, int64_t axis) {
    const auto rank = static_cast<int64_t>(shape.size());
    if (axis < 0) axis += rank;
    if (axis < 0 || axis >= rank) axis = rank - 1;
    for (int64_t at = 0; at < rank; ++at) (at < axis ? outer : at == axis ? length : inner) *= shape[at];
  }
};

}  // namespace mpconvert
