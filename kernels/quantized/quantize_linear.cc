// QuantizeLinear, DequantizeLinear, and the operators that find their own scales.
#include "kernels/quantized/quantize_linear.h"

#include <algorithm>
#include <cmath>

#include "core/minifloat.h"
#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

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

Kernel quantize_linear(Setup& setup) {
  const DType stated = dtype_attribute(setup, "precision", setup.input_dtype(1));
  if (stated == DType::fp64) throw UnsupportedError("precision=", stated);
  return [stated, declared = dtype_attribute(setup, "output_dtype", DType::uint8),
          granularity = read_granularity(setup), saturate = setup.integer("saturate", 1) != 0](Call& call) {
    const Tensor* zero_point = call.optional(2);
    // The division happens in the scale's type, unless the node names another.
    const DType precision = is_half(stated) ? stated : DType::fp32;
    const Quantizer quantizer = {zero_point ? zero_point->dtype() : declared, RoundingRule::quantize_linear, precision,
                                 saturate};
    // Operands of that type were widened from it, so rounding them again would change nothing.
    const auto operand = [&](size_t index) {
      return cast(call.input(index), call.inputs[index].rounded_to == precision ? DType::fp32 : precision);
    };
    call.set(0, quantize(operand(0), operand(1), zero_point, granularity, quantizer));
  };
}

Kernel dequantize_linear(Setup& setup) {
  return [declared = dtype_attribute(setup, "output_dtype", DType::undefined),
          granularity = read_granularity(setup)](Call& call) {
    Tensor y = dequantize(call.input(0), call.input(1), call.optional(2), granularity);
    call.set(0, declared == DType::undefined ? std::move(y) : cast(y, declared));
  };
}

Kernel dynamic_quantize_linear(Setup&) {
  return [](Call& call) {
    const auto [codes, scale, zero_point] = quantize_dynamically(call.input(0));
    call.set(0, codes);
    call.set(1, scale);
    call.set(2, zero_point);
  };
}

// TensorRT's quantizer for NVFP4 activations. Input 1 is the scale of the blocks' own fp8 scales.
Kernel fp4_dynamic_quantize(Setup& setup) {
  require_compute_float(setup);
  const DType scale_type = dtype_attribute(setup, "scale_type", DType::fp8e4m3fn);
  if (scale_type != DType::fp8e4m3fn) throw UnsupportedError("scale_type=", scale_type);
  return
      [granularity = Granularity{setup.integer("axis", -1), positive_attribute(setup, "block_size", 16)}](Call& call) {
        const auto global = static_cast<float>(to_number(call.input(1)));
        Tensor wanted = block_maxima(call.input(0), granularity);
        for (float& scale : wanted.mutable_values<float>())
          scale = scale / static_cast<float>(info(DType::fp4e2m1).highest) / global;
        const Tensor stored = cast(wanted, DType::fp8e4m3fn);
        Tensor scales = cast(stored, DType::fp32);
        // A block whose scale rounds to 0 gets zeros.
        for (float& scale : scales.mutable_values<float>()) scale = scale == 0 ? INFINITY : scale * global;
        call.set(0, quantize(call.input(0), scales, nullptr, granularity, {DType::fp4e2m1}));
        call.set(1, stored);
      };
}

constexpr Operator kQuantizeLinearRows[] = {
    {"DequantizeLinear", dequantize_linear},
    {"DequantizeLinear", dequantize_linear, 0, "com.microsoft"},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"QuantizeLinear", quantize_linear},
    {"QuantizeLinear", quantize_linear, 0, "com.microsoft"},
    {"TRT_FP4DynamicQuantize", fp4_dynamic_quantize, 0, "trt"},
};

}  // namespace

Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor* zero_point, Granularity granularity,
                const Quantizer& quantizer) {
  const DType codes = quantizer.codes;
  const bool is_mini = is_minifloat(codes) && codes != DType::fp8e8m0;
  if (!is_mini && (!is_integer(codes) || info(codes).bits > 16)) throw UnsupportedError("codes of type ", codes);
  const Tensor values = is_half(x.dtype()) ? x : cast(x, DType::fp32);
  Tensor y(is_mini ? DType::uint8 : info(codes).bits < 8 ? DType::int8 : codes, x.shape());
  for_each_run(x, scale, zero_point, granularity, [&](int64_t offset, const AffineRun& run) {
    quantize_run(values, offset, run, quantizer, y.mutable_bytes());
  });
  return is_mini ? pack_minifloat(y, codes) : cast(y, codes);
}

Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor* zero_point, Granularity granularity) {
  const int bits = info(x.dtype()).bits;
  const Tensor codes =
      bits == 8 && is_integer(x.dtype()) ? x : cast(x, bits < 8 && is_integer(x.dtype()) ? DType::int8 : DType::fp32);
  const int64_t bytes = element_bytes(codes);
  Tensor y = codes.dtype() == DType::fp32 && codes.is_exclusive() ? codes : Tensor(DType::fp32, x.shape());
  for_each_run(x, scale, zero_point, granularity, [&](int64_t offset, const AffineRun& run) {
    dequantize_run(codes.bytes() + offset * bytes, codes.dtype(), run, y.mutable_data<float>() + offset);
  });
  return y;
}

DynamicCodes quantize_dynamically(const Tensor& x) {
  const float* values = x.data<float>();
  float low = 0, high = 0;
#pragma omp simd reduction(min : low) reduction(max : high)
  for (int64_t i = 0; i < x.size(); ++i) {
    low = values[i] < low ? values[i] : low;
    high = values[i] > high ? values[i] : high;
  }
  const Tensor scale = Tensor::scalar(high > low ? (high - low) / 255 : 1);
  const Tensor zero_point = quantize(Tensor::scalar(-low), scale, nullptr, {}, {DType::uint8});
  return {quantize(x, scale, &zero_point, {}, {DType::uint8}), scale, zero_point};
}

Tensor block_maxima(const Tensor& x, Granularity granularity) {
  const size_t axis = normalize_axis(granularity.axis, x.rank());
  const AxisView view(x.shape(), axis);
  const int64_t block = granularity.block_size, blocks = (view.length + block - 1) / block;
  Shape shape = x.shape();
  shape[axis] = blocks;
  Tensor maxima(DType::fp32, std::move(shape));
  parallel_for(maxima.size(), grain_for(block), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i / view.inner, first = row % blocks * block, count = std::min(block, view.length - first);
      const float* in = x.data<float>() + (row / blocks * view.length + first) * view.inner + i % view.inner;
      float most = 0;
      for (int64_t k = 0; k < count; ++k) most = std::max(most, std::fabs(in[k * view.inner]));
      maxima.mutable_data<float>()[i] = most;
    }
  });
  return maxima;
}

OperatorRows quantize_linear_operators() { return kQuantizeLinearRows; }

}  // namespace mpconvert
