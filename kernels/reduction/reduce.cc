// The Reduce operators, and running sums and products.
#include "kernels/reduction/reduce.h"
#include "core/half.h"
#include "kernels/context.h"
#include "kernels/gemm.h"
#include "kernels/operand.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/movement/copy.h"
#include "kernels/vector_math.h"

namespace mpconvert {
namespace {

template <class T>
struct Add {
  static constexpr T kNeutral = 0;
  static T apply(T a, T b) { return a + b; }
};

template <class T>
struct Multiply {
  static constexpr T kNeutral = 1;
  static T apply(T a, T b) { return a * b; }
};

// Both extremes pass NaN on, so that a reduction can't hide one.
template <class T>
struct Greatest {
  using Limits = std::numeric_limits<T>;
  static constexpr T kNeutral = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  static T apply(T a, T b) { return (b > a) | std::isnan(b) ? b : a; }
};

template <class T>
struct Least {
  using Limits = std::numeric_limits<T>;
  static constexpr T kNeutral = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static T apply(T a, T b) { return (b < a) | std::isnan(b) ? b : a; }
};

template <class Op, class T>
void fold_into(T* totals, const T* values, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) totals[i] = Op::apply(totals[i], values[i]);
}

// Long rows are halved, so that rounding errors grow with the logarithm of the length.
template <class Op, class T>
T fold_row(const T* values, int64_t count) {
  constexpr int64_t kLanes = 16, kLongest = 4096;
  if constexpr (std::is_same_v<Op, Greatest<float>>) return row_maximum(values, count);
  if (count > kLongest) {
    return Op::apply(fold_row<Op>(values, count / 2), fold_row<Op>(values + count / 2, count - count / 2));
  }
  T total = Op::kNeutral;
  int64_t done = 0;
  if (count >= kLanes) {
    T lanes[kLanes];
    std::copy_n(values, kLanes, lanes);
    for (done = kLanes; done + kLanes <= count; done += kLanes) fold_into<Op>(lanes, values + done, kLanes);
    for (const T lane : lanes) total = Op::apply(total, lane);
  }
  for (; done < count; ++done) total = Op::apply(total, values[done]);
  return total;
}

template <class Op, class T>
void fold_axis(const T* in, T* out, const AxisView& view) {
  parallel_for(view.outer * view.inner, grain_for(view.length), [&](int64_t begin, int64_t end) {
    if (view.inner == 1) {
      for (int64_t row = begin; row < end; ++row) out[row] = fold_row<Op>(in + row * view.length, view.length);
      return;
    }
    constexpr int64_t kCachedColumns = 4096;
    for (int64_t count; begin < end; begin += count) {
      const int64_t column = begin % view.inner;
      count = std::min({view.inner - column, end - begin, kCachedColumns});
      const T* first = in + (begin - column) * view.length + column;
      std::fill_n(out + begin, count, Op::kNeutral);
      for (int64_t k = 0; k < view.length; ++k) fold_into<Op>(out + begin, first + k * view.inner, count);
    }
  });
}

// One pass for each group of neighbouring axes.
template <template <class> class Op, class T>
Tensor fold(Tensor x, const std::vector<int64_t>& axes) {
  Shape shape = x.shape();
  const auto is_folded = [&](int64_t axis) { return std::find(axes.begin(), axes.end(), axis) != axes.end(); };
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    if (!is_folded(axis) || shape[axis] == 1) continue;
    AxisView view(shape, axis);
    view.length = view.outer = 1;
    for (; axis >= 0 && (is_folded(axis) || shape[axis] == 1); --axis) view.length *= std::exchange(shape[axis], 1);
    for (int64_t outer = 0; outer <= axis; ++outer) view.outer *= shape[outer];
    Tensor y(x.dtype(), shape);
    fold_axis<Op<T>>(x.data<T>(), y.mutable_data<T>(), view);
    x = std::move(y);
  }
  return x;
}

template <class T, class Function>
Tensor mapped(const Tensor& x, const Function& function) {
  Tensor y(x.dtype(), x.shape());
  const T* in = x.data<T>();
  T* out = y.mutable_data<T>();
  parallel_for(x.size(), kElementsPerThread, [&](int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(function(in[i]));
  });
  return y;
}

template <class T>
Tensor log_sum_exp(const Tensor& x, const std::vector<int64_t>& axes) {
  Tensor peaks = mapped<T>(fold<Greatest, T>(x, axes), [](T peak) { return std::isfinite(peak) ? peak : 0; });
  Tensor terms = broadcast_to(peaks, x.shape()).clone();
  const T* in = x.data<T>();
  for (T& term : terms.mutable_values<T>()) term = std::exp(*in++ - term);
  const Tensor sums = fold<Add, T>(terms, axes);
  const T* sum = sums.data<T>();
  for (T& peak : peaks.mutable_values<T>()) peak += std::log(*sum++);
  return peaks;
}

enum class Reduction : uint8_t { sum, mean, product, maximum, minimum, sum_square, l1, l2, log_sum, log_sum_exp };

template <class T>
Tensor reduce_exactly(const Tensor& x, const std::vector<int64_t>& axes, Reduction kind) {
  if (kind == Reduction::product) return fold<Multiply, T>(x, axes);
  if (kind == Reduction::maximum) return fold<Greatest, T>(x, axes);
  if (kind == Reduction::minimum) return fold<Least, T>(x, axes);
  if (kind == Reduction::sum_square) return fold<Add, T>(mapped<T>(x, [](T v) { return v * v; }), axes);
  if (kind == Reduction::l1) return fold<Add, T>(mapped<T>(x, [](T v) { return v > 0 ? v : 0 - v; }), axes);
  Tensor sums = fold<Add, T>(x, axes);
  if (kind == Reduction::sum || sums.size() == 0) return sums;
  const int64_t terms = x.size() / sums.size();
  const auto count = static_cast<T>(terms);
  return std::is_integral_v<T> && count == 0 ? sums : mapped<T>(sums, [count](T sum) { return sum / count; });
}

template <class T>
Tensor reduce_reals(const Tensor& x, const std::vector<int64_t>& axes, Reduction kind) {
  if (kind == Reduction::log_sum_exp) return log_sum_exp<T>(x, axes);
  if (kind == Reduction::log_sum) return mapped<T>(fold<Add, T>(x, axes), [](T sum) { return std::log(sum); });
  return mapped<T>(reduce_exactly<T>(x, axes, Reduction::sum_square), [](T sum) { return std::sqrt(sum); });
}

Tensor reduce(const Tensor& x, const std::vector<int64_t>& axes, Reduction kind) {
  if (kind >= Reduction::l2) {
    if (x.dtype() == DType::fp32) return reduce_reals<float>(x, axes, kind);
    return cast(reduce_reals<double>(cast(x, DType::fp64), axes, kind), x.dtype());
  }
  Tensor y = visit_widened(x, [&]<class T>(const Tensor& wide, T) { return reduce_exactly<T>(wide, axes, kind); });
  if (x.size() == 0 && y.dtype() != x.dtype() && (kind == Reduction::maximum || kind == Reduction::minimum)) {
    // The extreme of nothing is a limit of the narrow type, not of the one that we compute in.
    y = filled(y.shape(),
               Tensor::scalar(kind == Reduction::maximum ? info(x.dtype()).lowest : info(x.dtype()).highest));
  }
  return cast(y, x.dtype());
}

// A sum, mean or norm in a 16-bit accumulator, which is rounded after every term.
Tensor reduce_narrowly(const Tensor& x, const std::vector<int64_t>& axes, Reduction kind, DType accumulator) {
  Shape shape = x.shape(), order = axes;
  for (const int64_t axis : axes) shape[axis] = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) order.push_back(axis);
  }
  const bool squares = kind == Reduction::sum_square || kind == Reduction::l2;
  const Tensor terms = transpose(
      mapped<float>(x, [=](float v) { return squares                 ? v * v
                                             : kind == Reduction::l1 ? std::fabs(v)
                                                                     : v; }), order);
  Tensor result = Tensor::zeros(DType::fp32, shape);
  float* sums = result.mutable_data<float>();
  for (int64_t at = 0; at < x.size(); at += result.size()) {
    fold_into<Add<float>>(sums, terms.data<float>() + at, result.size());
    round_to_half(accumulator, sums, sums, result.size());
  }
  const int64_t count = kind == Reduction::mean ? x.size() / result.size() : 1;
  return mapped<float>(
      result, [=](float sum) { return kind == Reduction::l2 ? std::sqrt(sum) : sum / static_cast<float>(count); });
}

Kernel make_reduce(Setup& setup, Reduction kind) {
  return [kind, listed = IntegerList(setup, "axes", 1, kind == Reduction::sum ? 13 : 18),
          keeps_axes = setup.integer("keepdims", 1) != 0,
          empty_means_none = setup.integer("noop_with_empty_axes", 0) != 0](Call& call) {
    const Tensor& x = call.input(0);
    std::vector<int64_t> axes = listed(call);
    if (!axes.empty() || !empty_means_none) axes = axes_or_all(std::move(axes), x.rank());
    const Shape stored = stored_axes(call.inputs[0], axes);
    const bool rounds_sums =
        is_half(call.context->accumulator) && kind != Reduction::product && kind <= Reduction::l2 && x.size() > 0;
    Datum result = laid_out_as(call.inputs[0], rounds_sums ? reduce_narrowly(x, stored, kind, call.context->accumulator)
                                                           : reduce(x, stored, kind));
    if (keeps_axes) {
      call.outputs[0] = std::move(result);
      return;
    }
    const Tensor y = dense(result);
    Shape shape = y.shape();
    for (const int64_t axis : axes) shape[axis] = -1;
    std::erase(shape, -1);
    call.set(0, y.reshaped(std::move(shape)));
  };
}

template <Reduction kKind>
Kernel reduction(Setup& setup) {
  return make_reduce(setup, kKind);
}

template <class Op, class T>
void accumulate(const T* in, T* out, const AxisView& view, bool exclusive, bool reverse, DType accumulator) {
  const int64_t step = reverse ? -view.inner : view.inner;
  for (int64_t row = 0; row < view.outer; ++row) {
    int64_t at = (row * view.length + (reverse ? view.length - 1 : 0)) * view.inner;
    for (int64_t i = at; i < at + view.inner; ++i) out[i] = exclusive ? Op::kNeutral : in[i];
    for (int64_t k = 1; k < view.length; ++k) {
      at += step;
      for (int64_t i = at; i < at + view.inner; ++i) out[i] = Op::apply(out[i - step], in[exclusive ? i - step : i]);
      if constexpr (std::is_same_v<T, float>) {
        if (is_half(accumulator)) round_to_half(accumulator, out + at, out + at, view.inner);
      }
    }
  }
}

template <template <class> class Op>
Kernel cumulative(Setup& setup) {
  return [exclusive = setup.integer("exclusive", 0) != 0, reverse = setup.integer("reverse", 0) != 0](Call& call) {
    const Tensor& x = call.input(0);
    const AxisView view(x.shape(), normalize_axis(to_integer(call.input(1)), x.rank()));
    visit_widened(x, [&]<class T>(const Tensor& wide, T) {
      Tensor y(wide.dtype(), x.shape());
      if (y.size())
        accumulate<Op<T>>(wide.data<T>(), y.mutable_data<T>(), view, exclusive, reverse, call.context->accumulator);
      call.set(0, cast(y, x.dtype()));
    });
  };
}

constexpr Operator kReduceRows[] = {
    {"CumProd", cumulative<Multiply>},
    {"CumSum", cumulative<Add>},
    {"ReduceL1", reduction<Reduction::l1>, kAnyLayout},
    {"ReduceL2", reduction<Reduction::l2>, kAnyLayout},
    {"ReduceLogSum", reduction<Reduction::log_sum>, kAnyLayout},
    {"ReduceLogSumExp", reduction<Reduction::log_sum_exp>, kAnyLayout},
    {"ReduceMax", reduction<Reduction::maximum>, kAnyLayout},
    {"ReduceMean", reduction<Reduction::mean>, kAnyLayout},
    {"ReduceMin", reduction<Reduction::minimum>, kAnyLayout},
    {"ReduceProd", reduction<Reduction::product>, kAnyLayout},
    {"ReduceSum", reduction<Reduction::sum>, kAnyLayout},
    {"ReduceSumSquare", reduction<Reduction::sum_square>, kAnyLayout},
};

}  // namespace

Tensor sum_over(const Tensor& tensor, const std::vector<int64_t>& axes) { return reduce(tensor, axes, Reduction::sum); }

OperatorRows reduce_operators() { return kReduceRows; }

}  // namespace mpconvert
