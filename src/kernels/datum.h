#pragma once

#include <memory>
#include <vector>

#include "core/tensor.h"

namespace mpconvert {

// What flows along an edge: a tensor, a sequence of tensors, or nothing (an empty optional, an omitted input).
struct Datum {
  Tensor tensor;
  std::shared_ptr<const std::vector<Tensor>> sequence;

  bool empty() const { return !tensor.defined() && !sequence; }
};

}  // namespace mpconvert
