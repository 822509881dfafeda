// Products and transposition, for other kernels to build on. Pass Call::context so that the user's settings apply.
#pragma once

#include "core/function_ref.h"
#include "kernels/kernel.h"

namespace mpconvert {

// c = alpha * op(a) * op(b) + beta * c, on dense row-major matrices. op(a) is m by k, and op(b) is k by n.
void gemm(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, float alpha, const float* a,
          const float* b, float beta, float* c, const KernelContext* context = nullptr);

// As ONNX's MatMul: batches are broadcast, and vectors are taken for matrices. Integers are exact, and wrap.
Tensor matmul(const Tensor& a, const Tensor& b, const KernelContext* context = nullptr);

// The same with a second operand that may be an unloaded constant, which is then cached packed.
Tensor dense_layer(const Tensor& a, const Datum& b, bool transpose_b, const KernelContext& context);

// A weight of more elements, such as a large vocabulary's output layer, is read in strips and never held whole.
inline constexpr int64_t kLargestWholeWeight = 48 << 20, kWeightStrip = 4 << 20;
// [m, k] times the transpose of n rows of k weights, which `rows(first, count)` gives strip by strip.
Tensor times_strips(const Tensor& a, int64_t n, FunctionRef<Tensor(int64_t, int64_t)> rows,
                    const KernelContext* context = nullptr);

// Axis i of the result is axis perm[i] of the input. Shares the elements if their order stays.
Tensor transpose(const Tensor& tensor, const std::vector<int64_t>& perm);

// The attributes that convolutions and pools share. An empty list means the default.
struct Window {
  enum class AutoPad : uint8_t { none, same_upper, same_lower, valid };
  Shape kernel, strides, dilations, pads;
  AutoPad auto_pad = AutoPad::none;
  int64_t group = 1;
};
// Reads kernel_shape, strides, dilations, pads, auto_pad and group.
Window read_window(Setup& setup);

// As ONNX's Conv, in fp32. `bias` may be null.
Tensor convolution(const Tensor& input, const Tensor& weights, const Tensor* bias, const Window& window,
                   const KernelContext* context = nullptr);

}  // namespace mpconvert
