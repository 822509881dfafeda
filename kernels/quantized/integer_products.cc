// Products of 8-bit integers.
//
// A CPU's own 8-bit kernels may saturate. These use fp32 ones instead, on pieces of the sum so short that every
// partial sum is an integer below 2^24, and therefore exact; the pieces are then added as int32.
#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/gemm.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

// A scale or zero point, shaped to broadcast over `tensor`. A vector runs along `axis`.
Tensor spread(const Tensor& parameter, const Tensor& tensor, int64_t axis) {
  Shape shape = parameter.size() == 1 ? Shape() : parameter.shape();
  if (shape.size() == 1) shape.resize(tensor.rank() - normalize_axis(axis, tensor.rank()), 1);
  return broadcast_to(cast(parameter, DType::fp32).reshaped(std::move(shape)), tensor.shape());
}

struct Centred {
  Tensor values;  // codes less their zero point, as fp32
  int64_t peak;   // no magnitude is greater
};

Centred centre(const Tensor& codes, const Tensor* zero_point, int64_t axis) {
  if (codes.dtype() != DType::int8 && codes.dtype() != DType::uint8) throw_unsupported_dtype(codes.dtype());
  if (zero_point) require_same_dtype(codes, *zero_point);
  Tensor values = cast(codes, DType::fp32);
  const Tensor zeros = spread(zero_point ? *zero_point : Tensor::scalar(0.F), codes, axis);
  float* value = values.mutable_data<float>();
  const float* zero = zeros.data<float>();
  int peak = 1;
#pragma omp simd reduction(max : peak)
  for (int64_t i = 0; i < codes.size(); ++i) peak = std::max(peak, std::abs(static_cast<int>(value[i] -= zero[i])));
  return {values, peak};
}

int64_t most_exact_terms(const Centred& a, const Centred& b) { return (1 << 24) / (a.peak * b.peak); }

// int32 sums wrap, as ONNX allows.
void add_piece(Tensor& total, const Tensor& piece) {
  if (!total.defined()) total = Tensor::zeros(DType::int32, piece.shape());
  auto* sums = reinterpret_cast<uint32_t*>(total.mutable_bytes());
  const float* terms = piece.data<float>();
  parallel_for(piece.size(), kElementsPerThread, [&](int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) sums[i] += static_cast<uint32_t>(static_cast<int32_t>(terms[i]));
  });
}

Tensor exact_matmul(const Tensor& left, const Tensor* left_zero, const Tensor& right, const Tensor* right_zero) {
  const Centred a = centre(left, left_zero, -2), b = centre(right, right_zero, -1);
  const int64_t depth = left.dim(-1), step = most_exact_terms(a, b),
                right_axis = std::max<int64_t>(right.rank() - 2, 0);
  if (right.dim(right_axis) != depth) throw InputError("can't multiply ", left, " by ", right);
  Tensor total;
  for (int64_t start = 0; start < depth || start == 0; start += step) {
    const int64_t length = std::min(step, depth - start);
    add_piece(total,
              matmul(narrow(a.values, left.rank() - 1, start, length), narrow(b.values, right_axis, start, length)));
  }
  return total;
}

// Zeroes all of each filter's taps but `count` from `first`.
Tensor keep_taps(const Tensor& weights, int64_t taps, int64_t first, int64_t count) {
  if (count >= taps) return weights;
  Tensor kept = weights.clone();
  for (int64_t i = 0; i < kept.size(); ++i) {
    if (i % taps < first || i % taps >= first + count) kept.mutable_data<float>()[i] = 0;
  }
  return kept;
}

Tensor exact_convolution(const Tensor& input, const Tensor* input_zero, const Tensor& weights,
                         const Tensor* weight_zero, const Window& window) {
  const Centred x = centre(input, input_zero, 1), w = centre(weights, weight_zero, 0);
  const int64_t channels = weights.dim(1), groups = window.group, terms = most_exact_terms(x, w);
  if (input.dim(1) != checked_product(channels, groups)) throw InputError("weights ", weights, " don't fit ", input);
  const int64_t taps = std::max<int64_t>(element_count(std::span(weights.shape()).subspan(2)), 1);
  const int64_t step = std::max<int64_t>(terms / taps, 1);
  const Tensor grouped = x.values.reshaped({input.dim(0) * groups, channels, AxisView(input.shape(), 1).inner});
  Tensor total;
  for (int64_t start = 0; start < channels || start == 0; start += step) {
    const int64_t length = std::min(step, channels - start);
    Shape shape = input.shape();
    shape[1] = groups * length;
    const Tensor part = narrow(grouped, 1, start, length).reshaped(shape), filters = narrow(w.values, 1, start, length);
    for (int64_t tap = 0; tap < taps; tap += terms) {
      add_piece(total, convolution(part, keep_taps(filters, taps, tap, terms), nullptr, window));
    }
  }
  return total;
}

// The output of a QLinear operator, whose scales are inputs 1, 4 and 6. `bias` and input 4 run along `column_axis`.
Tensor requantize(const Call& call, const Tensor& sums, int64_t column_axis, const Tensor* bias) {
  const DType codes = call.input(7).dtype();
  if (codes != DType::int8 && codes != DType::uint8) throw_unsupported_dtype(codes);
  const Tensor left = spread(call.input(1), sums, -2), right = spread(call.input(4), sums, column_axis);
  const auto scale = static_cast<float>(to_number(call.input(6)));
  const double zero = to_number(call.input(7)), lowest = info(codes).lowest - zero,
               highest = info(codes).highest - zero;
  if (bias) require_shape(*bias, {sums.dim(column_axis)}, "the bias");
  const int64_t width = bias ? AxisView(sums.shape(), column_axis).inner : 1;
  Tensor y(codes, sums.shape());
  parallel_for(y.size(), kElementsPerThread, [&](int64_t begin, int64_t end) {
    const int32_t *sum = sums.data<int32_t>(), *biases = bias ? bias->data<int32_t>() : nullptr;
    const float *a = left.data<float>(), *b = right.data<float>();
    for (int64_t i = begin; i < end; ++i) {
      const double value =
          (static_cast<double>(sum[i]) + (bias ? biases[i / width % bias->size()] : 0)) * (a[i] * b[i] / scale);
      // Adding and taking away 1.5 * 2^52 rounds to the nearest integer, with ties to even.
      const double rounded = (value > lowest ? std::min(value, highest) : lowest) + 0x1.8p52 - 0x1.8p52;
      y.mutable_bytes()[i] = static_cast<std::byte>(static_cast<int>(rounded + zero));
    }
  });
  return y;
}

Kernel matmul_integer(Setup&) {
  return
      [](Call& call) { call.set(0, exact_matmul(call.input(0), call.optional(2), call.input(1), call.optional(3))); };
}

Kernel qlinear_matmul(Setup& setup) {
  for (const size_t input : {0, 3, 7}) {
    if (is_float(setup.input_dtype(input))) throw UnsupportedError("codes of type ", setup.input_dtype(input));
  }
  return [](Call& call) {
    call.set(0, requantize(call, exact_matmul(call.input(0), call.optional(2), call.input(3), call.optional(5)), -1,
                           nullptr));
  };
}

Kernel conv_integer(Setup& setup) {
  return [window = read_window(setup)](Call& call) {
    call.set(0, exact_convolution(call.input(0), call.optional(2), call.input(1), call.optional(3), window));
  };
}

Kernel qlinear_conv(Setup& setup) {
  return [window = read_window(setup)](Call& call) {
    const Tensor sums = exact_convolution(call.input(0), call.optional(2), call.input(3), call.optional(5), window);
    call.set(0, requantize(call, sums, 1, call.optional(8)));
  };
}

constexpr Operator kIntegerLayerRows[] = {
    {"ConvInteger", conv_integer},
    {"MatMulInteger", matmul_integer},
    {"QLinearConv", qlinear_conv},
    {"QLinearMatMul", qlinear_matmul},
};

}  // namespace

OperatorRows integer_product_operators() { return kIntegerLayerRows; }

}  // namespace mpconvert
