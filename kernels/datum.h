#pragma once

#include <memory>
#include <vector>

#include "core/tensor.h"

namespace mpconvert {

class Weight;

// What flows along an edge: a tensor, a sequence of tensors, or nothing (an empty optional, an omitted input).
struct Datum {
  Tensor tensor;
  std::shared_ptr<const std::vector<Tensor>> sequence;

  // The rest is seen only inside the interpreter, and by the kernels whose traits ask for it.
  bool channels_last = false;           // `tensor` is [N, ..., C] and stands for [N, C, ...]
  DType rounded_to = DType::undefined;  // `tensor` is fp32 and stands for this 16-bit type
  const Weight* weight = nullptr;       // a constant, which `tensor` may not hold yet

  bool empty() const { return !tensor.defined() && !sequence && !weight; }
};

}  // namespace mpconvert
