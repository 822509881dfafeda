#include "kernels/vector_math.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector_math.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;
using V = hn::Vec<hn::ScalableTag<float>>;
constexpr hn::ScalableTag<float> kFloats;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kFloats));

HWY_INLINE V all(float value) { return hn::Set(kFloats, value); }
HWY_INLINE V load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE V load(const float* from, int64_t count, float filler = 0) {
  return count >= kLanes ? load(from) : hn::LoadNOr(all(filler), kFloats, from, count);
}
HWY_INLINE void store(V value, float* to, int64_t count) {
  count >= kLanes ? hn::StoreU(value, kFloats, to) : hn::StoreN(value, kFloats, to, count);
}

// These keep a NaN in x.
HWY_INLINE V at_least(V x, V low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE V at_most(V x, V high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
HWY_INLINE V clamp(V x, V low, V high) { return at_most(at_least(x, low), high); }
HWY_INLINE V maximum(V x, V y) { return hn::IfThenElse(hn::IsNaN(y), y, at_least(x, y)); }
HWY_INLINE V minimum(V x, V y) { return hn::IfThenElse(hn::IsNaN(y), y, at_most(x, y)); }

// Horner's rule, from the highest power down.
template <class... Rest>
HWY_INLINE V polynomial(V x, float highest, Rest... rest) {
  V sum = all(highest);
  ((sum = hn::MulAdd(sum, x, all(rest))), ...);
  return sum;
}

// Cephes' expf. The power of two is applied in halves, so that overflow and subnormals come out right.
HWY_INLINE V exp(V x) {
  const auto vanishes = hn::Lt(x, all(-104));
  x = at_most(hn::IfThenZeroElse(vanishes, x), all(89));
  const auto exponent = hn::NearestInt(x * all(1.44269504088896341F));
  const V n = hn::ConvertTo(kFloats, exponent);
  const V r = hn::MulAdd(n, all(2.12194440e-4F), hn::NegMulAdd(n, all(0.693359375F), x));
  const V fraction = polynomial(r, 1.9875691500e-4F, 1.3981999507e-3F, 8.3334519073e-3F, 4.1665795894e-2F,
                                1.6666665459e-1F, 0.5F, 1.0F, 1.0F);
  const auto half = hn::ShiftRight<1>(exponent), bias = hn::Set(hn::RebindToSigned<decltype(kFloats)>(), 127);
  const V first = hn::BitCast(kFloats, hn::ShiftLeft<23>(half + bias));
  const V second = hn::BitCast(kFloats, hn::ShiftLeft<23>(exponent - half + bias));
  return hn::IfThenZeroElse(vanishes, fraction * first * second);
}

// erf and tanh are the rational approximations that Eigen and XLA use, exactly 1 in magnitude beyond their range.
HWY_INLINE V erf(V x) {
  const V square = x * x;
  const V above = polynomial(square, 2.2905065861350646e-4F, 3.4082910107109506e-3F, 5.0955695062380861e-2F,
                             0.18520832239976145F, 1.128379143519084F);
  const V below = polynomial(square, -1.1791602954361697e-7F, 2.3547966471313185e-5F, 1.0179625278914885e-3F,
                             1.4070470171167667e-2F, 0.11098505178285362F, 0.49746925110067538F, 1.0F);
  return hn::IfThenElse(hn::Ge(hn::Abs(x), all(3.7439211F)), hn::CopySign(all(1), x), x * above / below);
}

HWY_INLINE V tanh(V x) {
  const V square = x * x;
  const V above =
      polynomial(square, -2.76076847742355e-16F, 2.00018790482477e-13F, -8.60467152213735e-11F, 5.12229709037114e-08F,
                 1.48572235717979e-05F, 6.37261928875436e-04F, 4.89352455891786e-03F);
  const V below =
      polynomial(square, 1.19825839466702e-06F, 1.18534705686654e-04F, 2.26843463243900e-03F, 4.89352518554385e-03F);
  return hn::IfThenElse(hn::Ge(hn::Abs(x), all(7.905311F)), hn::CopySign(all(1), x), x * above / below);
}

HWY_INLINE V sigmoid(V x) { return all(1) / (all(1) + exp(hn::Neg(x))); }
HWY_INLINE V hard_sigmoid(V x, V slope, V offset) { return clamp(hn::MulAdd(x, slope, offset), all(0), all(1)); }
HWY_INLINE V leaky(V x, V slope) { return hn::IfThenElse(hn::Lt(x, all(0)), x * slope, x); }
// As through integers: NaN becomes the lowest code, and adding 0 takes the sign off a zero.
HWY_INLINE V requantize(V x, V scale, V low, V high) {
  const V code = hn::Round(x / scale) + all(0);
  return hn::Min(hn::IfThenElse(hn::Ge(code, low), code, low), high) * scale;
}
HWY_INLINE V gelu(V x) { return x * all(0.5F) * (all(1) + erf(x * all(0.70710678118654752F))); }
HWY_INLINE V gelu_tanh(V x) {
  return x * all(0.5F) * (all(1) + tanh(x * hn::MulAdd(x * x, all(0.044715F * 0.7978845608F), all(0.7978845608F))));
}

template <class Function>
HWY_INLINE void map(const float* x, const float* y, float* out, int64_t count, const Function& function) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) hn::StoreU(function(load(x + i), load(y + i)), kFloats, out + i);
  if (i < count) store(function(load(x + i, count - i), load(y + i, count - i)), out + i, count - i);
}

// The exponents that models use get vector code.
void power(const float* x, const float* y, float* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t rest = std::min(kLanes, count - i);
    const V base = load(x + i, rest), exponent = load(y + i, rest, y[i]);
    if (hn::AllTrue(kFloats, hn::Eq(exponent, all(2)))) {
      store(base * base, out + i, rest);
    } else if (hn::AllTrue(kFloats, hn::Eq(exponent, all(3)))) {
      store(base * base * base, out + i, rest);
    } else {
      for (int64_t j = i; j < i + rest; ++j) out[j] = std::pow(x[j], y[j]);
    }
  }
}

void apply(VectorOp op, const float* xs, const float* ys, float alpha, float beta, float* out, int64_t count) {
  const V a = all(alpha), b = all(beta);
#define MPCONVERT_CASE(name, expression) \
  case VectorOp::name:                   \
    return map(xs, ys, out, count, [&](V x, [[maybe_unused]] V y) HWY_ATTR { return expression; })
  switch (op) {
    MPCONVERT_CASE(add, x + y);
    MPCONVERT_CASE(subtract, x - y);
    MPCONVERT_CASE(multiply, x * y);
    MPCONVERT_CASE(divide, x / y);
    MPCONVERT_CASE(minimum, minimum(x, y));
    MPCONVERT_CASE(maximum, maximum(x, y));
    MPCONVERT_CASE(prelu, leaky(x, y));
    MPCONVERT_CASE(requantize, requantize(x, y, a, b));
    MPCONVERT_CASE(copy, x);
    MPCONVERT_CASE(abs, hn::Abs(x));
    MPCONVERT_CASE(negate, hn::Neg(x));
    MPCONVERT_CASE(reciprocal, all(1) / x);
    MPCONVERT_CASE(sqrt, hn::Sqrt(x));
    MPCONVERT_CASE(floor, hn::Floor(x));
    MPCONVERT_CASE(round, hn::Round(x));
    MPCONVERT_CASE(exp, exp(x));
    MPCONVERT_CASE(erf, erf(x));
    MPCONVERT_CASE(tanh, tanh(x));
    MPCONVERT_CASE(sigmoid, sigmoid(x));
    MPCONVERT_CASE(swish, x * sigmoid(x * a));
    MPCONVERT_CASE(relu, at_least(x, all(0)));
    MPCONVERT_CASE(leaky_relu, leaky(x, a));
    MPCONVERT_CASE(clip, clamp(x, a, b));
    MPCONVERT_CASE(hard_sigmoid, hard_sigmoid(x, a, b));
    MPCONVERT_CASE(hard_swish, x * hard_sigmoid(x, all(1.0F / 6), all(0.5F)));
    MPCONVERT_CASE(gelu, gelu(x));
    MPCONVERT_CASE(gelu_tanh, gelu_tanh(x));
    case VectorOp::power:
      return power(xs, ys, out, count);
    case VectorOp::none:
      return;
  }
#undef MPCONVERT_CASE
}

void combine(VectorOp op, const float* base, std::span<const int64_t> offsets, float* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    V result = load(base + offsets[0] + i, count - i);
    auto unordered = hn::IsNaN(result);
    for (const int64_t offset : offsets.subspan(1)) {
      const V next = load(base + offset + i, count - i);
      result = op == VectorOp::add ? result + next : hn::Max(result, next);
      unordered = hn::Or(unordered, hn::IsNaN(next));
    }
    store(hn::IfThenElse(unordered, all(NAN), result), out + i, count - i);
  }
}

void dots(const float* row, const float* matrix, int64_t length, float* out, int64_t count) {
  for (int64_t j = 0; j < count; j += 2) {
    // Two at a time, as one chain of additions leaves the CPU waiting.
    const int64_t next = std::min(j + 1, count - 1);
    V first = all(0), second = all(0);
    for (int64_t i = 0; i < length; i += kLanes) {
      const V factors = load(row + i, length - i);
      first = hn::MulAdd(factors, load(matrix + j * length + i, length - i), first);
      second = hn::MulAdd(factors, load(matrix + next * length + i, length - i), second);
    }
    out[j] = hn::ReduceSum(kFloats, first);
    out[next] = hn::ReduceSum(kFloats, second);
  }
}

// The sum of term(i) over vectors. Partial sums go to a double now and then, so that long rows lose no precision.
template <class Term>
HWY_INLINE double sum_terms(int64_t count, const Term& term) {
  constexpr int64_t kPart = 64 * kLanes;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kPart) {
    V sum = all(0);
    for (int64_t i = begin; i < std::min(count, begin + kPart); i += kLanes) sum = sum + term(i);
    total += hn::ReduceSum(kFloats, sum);
  }
  return total;
}

void normalize(const float* in, float mean, float factor, const float* scale, const float* bias, float* out,
               int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    V value = (load(in + i, count - i) - all(mean)) * all(factor);
    if (scale) value = value * load(scale + i, count - i);
    if (bias) value = value + load(bias + i, count - i);
    store(value, out + i, count - i);
  }
}

float peak(const float* in, int64_t count) {
  V largest = all(-INFINITY);
  auto unordered = hn::IsNaN(largest);
  for (int64_t i = 0; i < count; i += kLanes) {
    const V next = load(in + i, count - i, -INFINITY);
    largest = hn::Max(largest, next);
    unordered = hn::Or(unordered, hn::IsNaN(next));
  }
  return hn::AllFalse(kFloats, unordered) ? hn::ReduceMax(kFloats, largest) : NAN;
}

void softmax(const float* in, float* out, int64_t count, bool logarithm) {
  V largest = all(-INFINITY);
  for (int64_t i = 0; i < count; i += kLanes) largest = hn::Max(largest, load(in + i, count - i, -INFINITY));
  largest = hn::MaxOfLanes(kFloats, largest);
  const double sum = sum_terms(count, [&](int64_t i) HWY_ATTR {
    const V shifted = load(in + i, count - i, -INFINITY) - largest, raised = exp(shifted);
    store(logarithm ? shifted : raised, out + i, count - i);
    return raised;
  });
  const auto shift = static_cast<float>(logarithm ? std::log(sum) : 0);
  normalize(out, shift, static_cast<float>(logarithm ? 1 : 1 / sum), nullptr, nullptr, out, count);
}

RowMoments moments(const float* in, int64_t count, bool centered) {
  const auto size = static_cast<double>(count);
  const double sum = centered ? sum_terms(count, [&](int64_t i) HWY_ATTR { return load(in + i, count - i); }) : 0;
  const auto mean = static_cast<float>(sum / size);
  const double squares = sum_terms(count, [&](int64_t i) HWY_ATTR {
    const V deviation = load(in + i, count - i, mean) - all(mean);
    return deviation * deviation;
  });
  return {mean, static_cast<float>(squares / size)};
}

void transpose(const uint32_t* in, int64_t in_stride, uint32_t* out, int64_t out_stride, int64_t rows,
               int64_t columns) {
  int64_t row = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<uint32_t> four;
  for (; row + 4 <= rows; row += 4) {
    const uint32_t* from = in + row * in_stride;
    int64_t column = 0;
    for (; column + 4 <= columns; column += 4) {
      const auto a = hn::LoadU(four, from + column), b = hn::LoadU(four, from + in_stride + column);
      const auto c = hn::LoadU(four, from + 2 * in_stride + column), d = hn::LoadU(four, from + 3 * in_stride + column);
      const auto low_ac = hn::InterleaveLower(four, a, c), low_bd = hn::InterleaveLower(four, b, d);
      const auto high_ac = hn::InterleaveUpper(four, a, c), high_bd = hn::InterleaveUpper(four, b, d);
      uint32_t* to = out + column * out_stride + row;
      hn::StoreU(hn::InterleaveLower(four, low_ac, low_bd), four, to);
      hn::StoreU(hn::InterleaveUpper(four, low_ac, low_bd), four, to + out_stride);
      hn::StoreU(hn::InterleaveLower(four, high_ac, high_bd), four, to + 2 * out_stride);
      hn::StoreU(hn::InterleaveUpper(four, high_ac, high_bd), four, to + 3 * out_stride);
    }
    for (; column < columns; ++column) {
      for (int64_t i = 0; i < 4; ++i) out[column * out_stride + row + i] = from[i * in_stride + column];
    }
  }
#endif
  for (; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) out[column * out_stride + row] = in[row * in_stride + column];
  }
}

}  // namespace
}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {

HWY_EXPORT(apply);
HWY_EXPORT(combine);
HWY_EXPORT(dots);
HWY_EXPORT(peak);
HWY_EXPORT(softmax);
HWY_EXPORT(moments);
HWY_EXPORT(normalize);
HWY_EXPORT(transpose);

void apply_vector_op(VectorOp op, const float* x, const float* y, float alpha, float beta, float* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(apply)(op, x, y ? y : x, alpha, beta, out, count);
}

void combine_rows(VectorOp op, const float* base, std::span<const int64_t> offsets, float* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(combine)(op, base, offsets, out, count);
}

void dot_rows(const float* row, const float* matrix, int64_t length, float* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(dots)(row, matrix, length, out, count);
}

float row_maximum(const float* in, int64_t count) { return HWY_DYNAMIC_DISPATCH(peak)(in, count); }

void softmax_row(const float* in, float* out, int64_t count, bool logarithm) {
  HWY_DYNAMIC_DISPATCH(softmax)(in, out, count, logarithm);
}

RowMoments row_moments(const float* in, int64_t count, bool centered) {
  return HWY_DYNAMIC_DISPATCH(moments)(in, count, centered);
}

void normalize_row(const float* in, float mean, float factor, const float* scale, const float* bias, float* out,
                   int64_t count) {
  HWY_DYNAMIC_DISPATCH(normalize)(in, mean, factor, scale, bias, out, count);
}

void transpose_words(const uint32_t* in, int64_t in_stride, uint32_t* out, int64_t out_stride, int64_t rows,
                     int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose)(in, in_stride, out, out_stride, rows, columns);
}

}  // namespace mpconvert
#endif
