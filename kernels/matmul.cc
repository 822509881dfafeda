// MatMul and Gemm.
#include <algorithm>

#include "core/cast.h"
#include "core/parallel.h"
#include "graph/weight.h"
#include "kernels/arm/fp16_sums.h"
#include "kernels/broadcast.h"
#include "kernels/formula.h"
#include "kernels/onednn.h"
#include "kernels/operand.h"
#include "kernels/product_precision.h"
#include "kernels/termwise_product.h"

namespace mpconvert {
namespace {

constexpr size_t kMostOnednnAxes = 6;

Tensor transposed_if(bool transposed, const Tensor& matrix) { return transposed ? transpose(matrix, {1, 0}) : matrix; }

template <class T>
void multiply_plainly(int64_t m, int64_t n, int64_t k, const T* a, const T* b, T* out) {
  parallel_for(m, kElementGrain / (n * k), [&](int64_t begin, int64_t end) {
    std::fill(out + begin * n, out + end * n, 0);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t term = 0; term < k; ++term) {
        const T factor = a[row * k + term];
        for (int64_t column = 0; column < n; ++column) out[row * n + column] += factor * b[term * n + column];
      }
    }
  });
}

// The cases that oneDNN lacks, one pair of matrices at a time. The ranks are equal.
void multiply_each(const Tensor& a, const Tensor& b, Tensor& result, const KernelContext& context) {
  const int64_t m = a.dim(-2), k = a.dim(-1), n = b.dim(-1);
  const auto batch_of = [](const Tensor& tensor) { return Shape(tensor.shape().begin(), tensor.shape().end() - 2); };
  const Shape batch = batch_of(result);
  const Shape a_strides = broadcast_strides(batch_of(a), batch), b_strides = broadcast_strides(batch_of(b), batch);
  for (int64_t item = 0; item < element_count(batch); ++item) {
    int64_t a_at = 0, b_at = 0, rest = item;
    for (size_t axis = batch.size(); axis-- > 0; rest /= batch[axis]) {
      a_at += rest % batch[axis] * a_strides[axis] * m * k;
      b_at += rest % batch[axis] * b_strides[axis] * k * n;
    }
    const auto plainly = [&]<class T>(T) {
      multiply_plainly(m, n, k, a.data<T>() + a_at, b.data<T>() + b_at, result.mutable_data<T>() + item * m * n);
    };
    if (a.dtype() == DType::fp32 && context.fuses_terms) {
      float* sums = result.mutable_data<float>() + item * m * n;
      std::fill_n(sums, m * n, 0);
      add_product_in_fp16(m, n, k, a.data<float>() + a_at, k, {b.data<float>() + b_at, n}, sums, n);
    } else if (a.dtype() == DType::fp32 && context.rounds_each_term) {
      multiply_term_by_term(m, n, k, a.data<float>() + a_at, b.data<float>() + b_at,
                            result.mutable_data<float>() + item * m * n);
    } else if (a.dtype() == DType::fp32 && is_half(context.accumulator)) {
      multiply_with_accumulator(context.accumulator, m, n, k, a.data<float>() + a_at, b.data<float>() + b_at,
                                result.mutable_data<float>() + item * m * n);
    } else {
      a.dtype() == DType::fp32 ? plainly(float{}) : a.dtype() == DType::fp64 ? plainly(double{}) : plainly(uint64_t{});
    }
  }
}

// Whether `weights` is one matrix, which a kernel can apply to all rows of the input.
bool is_dense_layer(const Tensor& input, const Datum& weights, bool transposed, const KernelContext& context) {
  if (input.dtype() != DType::fp32 || compute_dtype(weights) != DType::fp32) return false;
  const Shape shape = shape_of(weights);
  return (context.fuses_terms || !is_half(context.accumulator)) && shape.size() == 2 && element_count(shape) > 0 &&
         input.size() > 0 && input.rank() > 0 && input.dim(-1) == shape[transposed];
}

// [m, k] times one matrix, plus the bias if there is one.
Tensor run_dense_layer(const Tensor& a, const Datum& b, bool transposed, const Tensor* bias,
                       const KernelContext& context) {
  if (context.fuses_terms) return dense_layer_in_fp16(a, b, transposed, bias);
  const Weight* weight = b.tensor.defined() ? nullptr : b.weight;
  if (!weight || weight->size() <= kLargestWholeWeight || !weight->loads_in_parts() || bias || context.reference ||
      context.product_bits != KernelContext().product_bits) {
    return onednn_dense_layer(a, b, transposed, bias, context);
  }
  const int64_t m = a.dim(0), k = a.dim(1), n = weight->size() / k, width = weight->shape()[1];
  const auto rows = [&](int64_t first, int64_t count) {
    return cast(weight->load_part(first * width, count * width), DType::fp32);
  };
  if (transposed) return times_strips(a, n, rows);
  Tensor result(DType::fp32, {m, n});
  const int64_t step = std::max<int64_t>(8 * kWeightStrip / n, 1);  // deeper, as each strip passes over the result
  for (int64_t first = 0; first < k; first += step) {
    const int64_t count = std::min(step, k - first);
    onednn_sgemm(false, false, m, n, count, 1, a.data<float>() + first, k, rows(first, count).data<float>(), n,
                 first == 0 ? 0 : 1, result.mutable_data<float>(), n);
  }
  return result;
}

void run_matmul(Call& call) {
  call.set(0, dense_layer(dense(operand(call, 0)), operand(call, 1), false, *call.context));
}

Tensor scaled(Tensor tensor, float factor) {
  if (factor == 1 || !tensor.defined()) return tensor;
  Datum operands[] = {{std::move(tensor)}};
  return evaluate({{{.real = [](Arguments a) { return a.x * a.alpha; }, .alpha = factor}}}, operands, false);
}

Kernel make_gemm(Setup& setup) {
  const bool transpose_a = setup.integer("transA", 0), transpose_b = setup.integer("transB", 0);
  return [=, alpha = setup.real("alpha", 1), beta = setup.real("beta", 1)](Call& call) {
    const Datum& b = operand(call, 1);
    const Shape b_shape = shape_of(b);
    if (shape_of(operand(call, 0)).size() != 2 || b_shape.size() != 2) throw InputError("A and B must be matrices");
    const Tensor a = transposed_if(transpose_a, dense(call.inputs[0]));
    const Tensor c = call.inputs.size() > 2 && beta != 0 ? scaled(dense(call.inputs[2]), beta) : Tensor();
    const int64_t n = b_shape[transpose_b ? 0 : 1];
    if (c.defined()) broadcast_strides(c.shape(), {a.dim(0), n});
    const bool is_layer = is_dense_layer(a, b, transpose_b, *call.context);
    // Arm's kernel for transposed weights adds the bias last.
    const bool is_bias = is_layer && alpha == 1 && c.rank() > 0 && c.size() == n && c.dim(-1) == n &&
                         !(call.context->fuses_terms && transpose_b);
    Datum terms[] = {{scaled(is_layer ? run_dense_layer(a, b, transpose_b, is_bias ? &c : nullptr, *call.context)
                                      : matmul(a, transposed_if(transpose_b, dense(b)), call.context),
                             alpha)},
                     {c}};
    call.set(0, c.defined() && !is_bias ? evaluate({{element_function("Add"), 0, 1}}, terms, false) : terms[0].tensor);
  };
}

constexpr Operator kMatmulRows[] = {
    {"MatMul", [](Setup&) { return Kernel(run_matmul); }, kLoadsWeights},
    {"Gemm", make_gemm, kLoadsWeights},
};

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, const KernelContext* given_context) {
  const KernelContext& context = context_or_default(given_context);
  if (a.dtype() != b.dtype() || a.rank() == 0 || b.rank() == 0 || a.dim(-1) != b.dim(b.rank() == 1 ? 0 : -2)) {
    throw InputError("can't multiply ", a, " by ", b);
  }
  if (a.dtype() != DType::fp32 && a.dtype() != DType::fp64 && a.dtype() != DType::uint64) {
    // Unsigned products wrap, and their low bits are those of the signed ones.
    const DType wide = is_half(a.dtype()) ? DType::fp32 : DType::uint64;
    return cast(matmul(cast(a, wide), cast(b, wide), given_context), a.dtype());
  }
  Shape a_shape = a.shape(), b_shape = b.shape();
  if (b.rank() == 1) b_shape.push_back(1);
  const size_t rank = std::max(a_shape.size(), b_shape.size());
  a_shape.insert(a_shape.begin(), rank - a_shape.size(), 1);
  b_shape.insert(b_shape.begin(), rank - b_shape.size(), 1);
  const int64_t m = a_shape[rank - 2], n = b_shape.back();
  Shape shape = broadcast_shapes({a_shape.begin(), a_shape.end() - 2}, {b_shape.begin(), b_shape.end() - 2});
  Shape final_shape = shape;
  shape.insert(shape.end(), {m, n});
  if (a.rank() > 1) final_shape.push_back(m);
  if (b.rank() > 1) final_shape.push_back(n);
  if (a.size() == 0 || b.size() == 0) return Tensor::zeros(a.dtype(), final_shape);

  Tensor result(a.dtype(), shape);
  const bool floats = a.dtype() == DType::fp32;
  const Tensor left = floats ? keep_bits(a, context.product_bits) : a,
               right = floats ? keep_bits(b, context.product_bits) : b;
  if (floats && !is_half(context.accumulator) && rank <= kMostOnednnAxes) {
    onednn_matmul(left.reshaped(a_shape), right.reshaped(b_shape), result, context.reference);
  } else {
    multiply_each(left.reshaped(a_shape), right.reshaped(b_shape), result, context);
  }
  return result.reshaped(final_shape);
}

Tensor dense_layer(const Tensor& a, const Datum& b, bool transpose_b, const KernelContext& context) {
  if (!is_dense_layer(a, b, transpose_b, context)) return matmul(a, transposed_if(transpose_b, dense(b)), &context);
  const Tensor product =
      run_dense_layer(a.reshaped({a.size() / a.dim(-1), a.dim(-1)}), b, transpose_b, nullptr, context);
  Shape shape = a.shape();
  shape.back() = product.dim(1);
  return product.reshaped(shape);
}

Tensor times_strips(const Tensor& a, int64_t n, FunctionRef<Tensor(int64_t, int64_t)> rows,
                    const KernelContext* context) {
  const int64_t m = a.dim(0), k = a.dim(1), step = std::max<int64_t>(kWeightStrip / k, 1);
  const bool fuses_terms = context_or_default(context).fuses_terms;
  Tensor result = fuses_terms ? starting_sums({m, n}, nullptr) : Tensor(DType::fp32, {m, n});
  parallel_tasks(m == 0 ? 0 : (n + step - 1) / step, [&](int64_t strip) {
    const int64_t first = strip * step, count = std::min(step, n - first);
    const Tensor weights = rows(first, count);
    float* sums = result.mutable_data<float>() + first;
    if (fuses_terms)
      return add_product_in_fp16(m, count, k, a.data<float>(), k, {weights.data<float>(), 1, k}, sums, n);
    onednn_sgemm(false, true, m, count, k, 1, a.data<float>(), k, weights.data<float>(), k, 0, sums, n);
  });
  return result;
}

void gemm(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, float alpha, const float* a,
          const float* b, float beta, float* c, const KernelContext* given_context) {
  const KernelContext& context = context_or_default(given_context);
  if (m == 0 || n == 0) return;
  if (k > 0 && !context.reference && context.product_bits == KernelContext().product_bits &&
      !is_half(context.accumulator)) {
    // As in recurrent cells. sgemm would spend longer on generating its code, at first use, than all of these take.
    constexpr int64_t kSmallLayer = 1 << 18;
    if (!transpose_a && transpose_b && alpha == 1 && beta == 0 && m * n * k <= kSmallLayer) {
      for (int64_t row = 0; row < m; ++row) dot_rows(a + row * k, b, k, c + row * n, n);
      return;
    }
    return onednn_sgemm(transpose_a, transpose_b, m, n, k, alpha, a, transpose_a ? m : k, b, transpose_b ? k : n, beta,
                        c, n);
  }
  const auto matrix = [](const float* data, int64_t rows, int64_t columns, bool transposed) {
    const std::shared_ptr<const void> borrowed(std::shared_ptr<void>(), data);
    return transposed_if(transposed,
                         Tensor::view(DType::fp32, transposed ? Shape{columns, rows} : Shape{rows, columns}, borrowed));
  };
  const Tensor product = matmul(matrix(a, m, k, transpose_a), matrix(b, k, n, transpose_b), &context);
  const float* terms = product.data<float>();
  for (int64_t i = 0; i < m * n; ++i) c[i] = alpha * terms[i] + (beta == 0 ? 0 : beta * c[i]);
}

OperatorRows matmul_operators() { return kMatmulRows; }

}  // namespace mpconvert
