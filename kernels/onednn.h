// oneDNN's fp32 primitives, cached by shape, with constant weights packed once. No dimension may be 0.
#pragma once

#include "kernels/context.h"
#include "kernels/geometry.h"
#include "kernels/post_ops.h"

namespace mpconvert {

// The ranks are equal, and batch axes of size 1 are broadcast.
void onednn_matmul(const Tensor& a, const Tensor& b, Tensor& result, bool reference);
// As gemm(), with the distance between rows. It compiles nothing, which suits small and ever-changing shapes.
void onednn_sgemm(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, float alpha, const float* a,
                  int64_t a_stride, const float* b, int64_t b_stride, float beta, float* c, int64_t c_stride);

// [m, k] times [k, n], or [n, k] if `transposed`, plus n biases if there are any.
Tensor onednn_dense_layer(const Tensor& input, const Datum& weights, bool transposed, const Tensor* bias,
                          const KernelContext& context);

// Whether the CPU adds 8-bit products in 32 bits (VNNI). Without that, oneDNN's integer kernels saturate.
bool has_exact_integer_kernels();
// As onednn_dense_layer(), of uint8 codes less their zero point and int8 weights. Each column is multiplied by its
// scale before the bias is added.
Tensor onednn_integer_layer(const Tensor& codes, int32_t zero_point, const Datum& weights, bool transposed,
                            const Tensor& scales, const Tensor* bias);

// Channels-last in and out, with up to three spatial axes. Not defined() if the post-ops can't be done well this way.
Tensor onednn_convolution(const Tensor& input, const Datum& weights, const Tensor* bias, const Geometry& geometry,
                          int64_t groups, const KernelContext& context, std::span<const PostOp> post_ops);

// The transpose of the convolution that has this geometry, with weights in ONNX's order.
Tensor onednn_deconvolution(const Tensor& input, const Datum& weights, const Tensor* bias, const Geometry& geometry,
                            int64_t groups, const KernelContext& context);

// The name of the primitive that this thread ran since the last call, such as brg_conv_fwd:avx2; else empty.
std::string take_primitive_name();

}  // namespace mpconvert
