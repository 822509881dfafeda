// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include <algorithm>
#include <cmath>

#include "core/minifloat.h"
#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/movement/copy.h"
#include "kernels/quantized/affine.h"

namespace mpconvert {
namespace {

// How scales are spread over a tensor: one for all, one for each position on an axis, or one for each block along it.
struct Granularity {
  int64_t axis = 0, block_size = 0;
};

Granularity read_granularity(Setup& setup) {
  return {setup.integer("axis", 1), checked_extent(setup.integer("block_size", 0), "block_size")};
}

// Calls body(offset, run) on runs that together cover `x`.
void for_each_run(const Tensor& x, const Tensor& scale, const Tensor* zero_point, Granularity granularity,
                  FunctionRef<void(int64_t, const AffineRun&)> body) {
  if (zero_point && zero_point->size() != scale.size()) {
    throw InputError("zero point ", *zero_point, " and scale ", scale, " differ in shape");
  }
  const Tensor scales = cast(scale, DType::fp32);
  const Tensor zeros = zero_point ? cast(*zero_point, DType::fp32) : Tensor::zeros(DType::fp32, scale.shape());
  const auto visit = [&](int64_t offset, int64_t count, int64_t parameter, bool per_element) {
    body(offset, {scales.data<float>() + parameter, zeros.data<float>() + parameter, per_element, count});
  };
  if (scale.size() == 1) {
    return parallel_for(x.size(), kElementsPerThread,
                        [&](int64_t begin, int64_t end) { visit(begin, end - begin, 0, false); });
  }

  const size_t axis = normalize_axis(granularity.axis, x.rank());
  const AxisView view(x.shape(), axis);
  const int64_t block = granularity.block_size, blocks = block > 0 ? (view.length + block - 1) / block : 0;
  Shape expected = {view.length};
  if (block > 0) (expected = x.shape())[axis] = blocks;
  require_shape(scale, expected, "the scale");
  if (x.size() == 0) return;
  const int64_t width = view.inner == 1 ? view.length : view.inner;
  parallel_for(x.size() / width, grain_for(width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (block <= 0) {
        visit(row * width, width, view.inner == 1 ? 0 : row % view.length, view.inner == 1);
      } else if (view.inner > 1) {
        visit(row * width, width, (row / view.length * blocks + row % view.length / block) * width, true);
      } else {
        for (int64_t i = 0; i < blocks; ++i)
          visit(row * width + i * block, std::min(block, width - i * block), row * blocks + i, false);
      }
    }
  });
}

Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor* zero_point, Granularity granularity, DType codes) {
  if (!is_integer(codes) || info(codes).bits > 16) throw UnsupportedError("codes of type ", codes);
  const Tensor values = cast(x, DType::fp32);
  Tensor y(info(codes).bits < 8 ? DType::int8 : codes, x.shape());
  const int64_t bytes = element_bytes(y);
  for_each_run(x, scale, zero_point, granularity, [&](int64_t offset, const AffineRun& run) {
    quantize_run(values.data<float>() + offset, run, codes, y.mutable_bytes() + offset * bytes);
  });
  return cast(y, codes);
}

// x / scale, rounded to `precision`.
Tensor rounded_quotients(const Tensor& x, const Tensor& scale, Granularity granularity, DType precision) {
  const Tensor values = cast(cast(x, precision), DType::fp32);
  Tensor y(DType::fp32, x.shape());
  for_each_run(x, cast(scale, precision), nullptr, granularity, [&](int64_t offset, const AffineRun& run) {
    const float *in = values.data<float>() + offset, *divisor = run.scale;
    float* out = y.mutable_data<float>() + offset;
    if (run.per_element) {
#pragma omp simd
      for (int64_t i = 0; i < run.count; ++i) out[i] = in[i] / divisor[i];
    } else {
#pragma omp simd
      for (int64_t i = 0; i < run.count; ++i) out[i] = in[i] / *divisor;
    }
  });
  return cast(y, precision);
}

// Adds the zero point to quotients, for codes that are floats.
Tensor shifted(const Tensor& quotients, const Tensor& scale, const Tensor* zero_point, Granularity granularity) {
  Tensor y = cast(quotients, DType::fp32);
  for_each_run(y, scale, zero_point, granularity, [&](int64_t offset, const AffineRun& run) {
    float* values = y.mutable_data<float>() + offset;
    for (int64_t i = 0; i < run.count; ++i) values[i] += run.zero_point[run.per_element ? i : 0];
  });
  return y;
}

Kernel quantize_linear(Setup& setup) {
  const DType stated = dtype_attribute(setup, "precision", setup.input_dtype(1));
  if (stated == DType::fp64) throw UnsupportedError("precision=", stated);
  return [stated, declared = dtype_attribute(setup, "output_dtype", DType::uint8),
          granularity = read_granularity(setup), saturate = setup.integer("saturate", 1) != 0](Call& call) {
    const Tensor &x = call.input(0), &scale = call.input(1), *zero_point = call.optional(2);
    const DType codes = zero_point ? zero_point->dtype() : declared;
    // The division happens in the scale's type, unless the node names another.
    const DType precision = is_half(stated) ? stated : DType::fp32;
    if (precision == DType::fp32 && !is_minifloat(codes))
      return call.set(0, quantize(x, scale, zero_point, granularity, codes));
    const Tensor quotients = rounded_quotients(x, scale, granularity, precision),
                 ones = filled(scale.shape(), Tensor::scalar(1.F));
    call.set(0, is_minifloat(codes)
                    ? encode_minifloat(shifted(quotients, ones, zero_point, granularity), codes, {saturate})
                    : quantize(quotients, ones, zero_point, granularity, codes));
  };
}

Kernel dequantize_linear(Setup& setup) {
  return [declared = dtype_attribute(setup, "output_dtype", DType::undefined),
          granularity = read_granularity(setup)](Call& call) {
    const Tensor &x = call.input(0), &scale = call.input(1);
    const int bits = info(x.dtype()).bits;
    const Tensor codes =
        bits == 8 && is_integer(x.dtype()) ? x : cast(x, bits < 8 && is_integer(x.dtype()) ? DType::int8 : DType::fp32);
    const int64_t bytes = element_bytes(codes);
    Tensor y(DType::fp32, x.shape());
    for_each_run(x, scale, call.optional(2), granularity, [&](int64_t offset, const AffineRun& run) {
      dequantize_run(codes.bytes() + offset * bytes, codes.dtype(), run, y.mutable_data<float>() + offset);
    });
    call.set(0, declared == DType::undefined ? std::move(y) : cast(y, declared));
  };
}

Kernel dynamic_quantize_linear(Setup&) {
  return [](Call& call) {
    const Tensor& x = call.input(0);
    const float* values = x.data<float>();
    float low = 0, high = 0;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (int64_t i = 0; i < x.size(); ++i) {
      low = values[i] < low ? values[i] : low;
      high = values[i] > high ? values[i] : high;
    }
    const Tensor scale = Tensor::scalar(high > low ? (high - low) / 255 : 1);
    const Tensor zero_point = quantize(Tensor::scalar(-low), scale, nullptr, {}, DType::uint8);
    call.set(0, quantize(x, scale, &zero_point, {}, DType::uint8));
    call.set(1, scale);
    call.set(2, zero_point);
  };
}

constexpr Operator kRows[] = {
    {"DequantizeLinear", dequantize_linear},
    {"DequantizeLinear", dequantize_linear, 0, "com.microsoft"},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"QuantizeLinear", quantize_linear},
    {"QuantizeLinear", quantize_linear, 0, "com.microsoft"},
};

}  // namespace

OperatorRows quantize_linear_operators() { return kRows; }

}  // namespace mpconvert
