#pragma once

#include "runtime/interpreter.h"

namespace mpconvert {

// An observer that can take images as the convolutions keep them, which saves transposing each.
class LayoutObserver : public Observer {
 public:
  // `tensor` is fp32, and its shape [N, ..., C] stands for [N, C, ...]. If this returns false, on_value() is called.
  virtual bool on_channels_last(const Value& value, const Tensor& tensor) = 0;
};

}  // namespace mpconvert
