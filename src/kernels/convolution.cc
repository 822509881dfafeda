// Conv and ConvTranspose, channels-last.
#include <algorithm>

#include "core/half.h"
#include "kernels/arguments.h"
#include "kernels/formula.h"
#include "kernels/onednn.h"
#include "kernels/operand.h"
#include "kernels/product_precision.h"

namespace mpconvert {
namespace {

// Unfolded windows are held this many floats at a time.
constexpr int64_t kUnfoldedFloats = 1 << 20;

Shape kernel_of(const Tensor& input, const Shape& weights) {
  if (static_cast<int64_t>(weights.size()) != input.rank()) throw InputError("the input and weights differ in rank");
  return {weights.begin() + 2, weights.end()};
}

void check_bias(const Tensor* bias, int64_t filters) {
  if (bias && bias->size() != filters) throw InputError("the bias must have ", filters, " elements");
}

Tensor with_bias(Tensor image, const Tensor* bias) {
  if (!bias) return image;
  Datum terms[] = {{std::move(image)}, {bias->reshaped({bias->size()})}};
  return evaluate({{element_function("Add"), 0, 1}}, terms, false);
}

// As a matrix product over unfolded windows: for any rank, and for accumulators that oneDNN lacks.
Tensor convolve_unfolded(const Tensor& input, const Tensor& weights, const Geometry& geometry, int64_t groups,
                         const KernelContext& context) {
  const int64_t depth = weights.dim(1), filters = weights.dim(0), positions = element_count(geometry.kernel);
  const int64_t in_pixels = element_count(geometry.input), out_pixels = element_count(geometry.output);
  const int64_t terms = positions * depth, total = input.dim(0) * out_pixels;
  const Tensor matrices = transpose(weights.reshaped({groups, filters / groups, depth, positions}), {0, 3, 2, 1})
                              .reshaped({groups, terms, filters / groups});
  Tensor result(DType::fp32, image_shape(input.dim(0), geometry.output, filters));
  const int64_t step = std::max<int64_t>(kUnfoldedFloats / (groups * terms), 1);
  Taps taps;
  for (int64_t first = 0; first < total; first += step) {
    const int64_t count = std::min(step, total - first);
    Tensor unfolded = Tensor::zeros(DType::fp32, {groups, count, terms});
    for (int64_t row = 0; row < count; ++row) {
      const float* image = input.data<float>() + (first + row) / out_pixels * in_pixels * groups * depth;
      taps.find(geometry, (first + row) % out_pixels);
      for (size_t tap = 0; tap < taps.pixels.size(); ++tap) {
        for (int64_t group = 0; group < groups; ++group) {
          std::copy_n(image + (taps.pixels[tap] * groups + group) * depth, depth,
                      unfolded.mutable_data<float>() + (group * count + row) * terms + taps.positions[tap] * depth);
        }
      }
    }
    const Tensor part = transpose(matmul(unfolded, matrices, &context), {1, 0, 2});
    std::copy_n(part.data<float>(), part.size(), result.mutable_data<float>() + first * filters);
  }
  return result;
}

// oneDNN is not trusted with windows that lie wholly on the padding.
bool suits_onednn(const Geometry& geometry) {
  for (size_t axis = 0; axis < geometry.rank(); ++axis) {
    if (std::max(geometry.pad_begin[axis], geometry.pad_end[axis]) >= geometry.reach(axis)) return false;
  }
  return geometry.rank() <= 3;
}

Tensor convolve(const Tensor& input, const Datum& weights, const Tensor* bias, const Window& window,
                const KernelContext& context) {
  if (compute_dtype(weights) != DType::fp32) throw_unsupported_dtype(compute_dtype(weights));
  const Shape shape = shape_of(weights);
  const Geometry geometry = window_geometry(window, spatial_axes(input), kernel_of(input, shape));
  if (input.dim(-1) != shape[1] * window.group || shape[0] % window.group != 0) {
    throw InputError("weights of shape ", shape, " don't fit ", input.dim(-1), " channels in ",
                     counted(window.group, "group"));
  }
  check_bias(bias, shape[0]);
  if (input.size() == 0 || shape[0] == 0) {
    return with_bias(Tensor::zeros(DType::fp32, image_shape(input.dim(0), geometry.output, shape[0])), bias);
  }
  if (is_half(context.accumulator) || !suits_onednn(geometry)) {
    return with_bias(convolve_unfolded(input, dense(weights), geometry, window.group, context), bias);
  }
  return onednn_convolution(input, weights, bias, geometry, window.group, context);
}

Tensor bias_of(const Call& call) { return call.inputs.size() > 2 ? dense(call.inputs[2]) : Tensor(); }

Kernel make_conv(Setup& setup) {
  require_compute_float(setup);
  return [window = read_window(setup)](Call& call) {
    const Tensor bias = bias_of(call);
    call.outputs[0] = from_channels_last(convolve(channels_last(operand(call, 0)), operand(call, 1),
                                                  bias.defined() ? &bias : nullptr, window, *call.context));
  };
}

// The geometry of the convolution that this one is the transpose of: its `input` is the result.
Geometry transposed_geometry(const Window& window, const Shape& sizes, Shape kernel, Shape extra, Shape wanted) {
  using enum Window::AutoPad;
  Geometry geometry = unplaced_geometry(window, sizes, std::move(kernel));
  geometry.output = sizes;
  if (extra.empty()) extra.resize(sizes.size());
  if (wanted.size() == sizes.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (extra.size() != sizes.size() || (!wanted.empty() && wanted.size() != sizes.size())) {
    throw InputError("output_padding and output_shape must have one entry for each spatial axis");
  }
  element_count(extra);
  element_count(wanted);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t stretched = element_count(Shape{sizes[axis], geometry.strides[axis]});
    const int64_t full = stretched - geometry.strides[axis] + extra[axis] + geometry.reach(axis);
    const bool same = window.auto_pad == same_upper || window.auto_pad == same_lower;
    if (same || !wanted.empty()) {
      geometry.input[axis] = wanted.empty() ? stretched : wanted[axis];
      split_padding(geometry, axis, std::max<int64_t>(full - geometry.input[axis], 0), window.auto_pad == same_upper);
    } else {
      geometry.input[axis] = full - geometry.pad_begin[axis] - geometry.pad_end[axis];
    }
  }
  return geometry;
}

// Multiplies each input pixel by the whole kernel, then adds the products to the pixels that they fall on.
Tensor convolve_transposed(const Tensor& input, const Tensor& weights, const Geometry& geometry, int64_t groups,
                           const KernelContext& context) {
  const int64_t depth = weights.dim(0) / groups, filters = weights.dim(1) * groups,
                positions = element_count(geometry.kernel);
  Tensor result = Tensor::zeros(DType::fp32, image_shape(input.dim(0), geometry.input, filters));
  if (input.size() == 0 || result.size() == 0) return result;
  const int64_t in_pixels = element_count(geometry.output), out_pixels = element_count(geometry.input);
  const Tensor matrices = transpose(weights.reshaped({groups, depth, filters / groups, positions}), {0, 1, 3, 2})
                              .reshaped({groups, depth, positions * filters / groups});
  const int64_t total = input.dim(0) * in_pixels, step = std::max<int64_t>(kUnfoldedFloats / (positions * filters), 1);
  Taps taps;
  for (int64_t first = 0; first < total; first += step) {
    const int64_t count = std::min(step, total - first);
    const Tensor pixels = transpose(input.part(first * groups * depth, {count, groups, depth}), {1, 0, 2});
    const Tensor products = transpose(
        matmul(pixels, matrices, &context).reshaped({groups, count * positions, filters / groups}), {1, 0, 2});
    for (int64_t row = 0; row < count; ++row) {
      float* image = result.mutable_data<float>() + (first + row) / in_pixels * out_pixels * filters;
      taps.find(geometry, (first + row) % in_pixels);
      for (size_t tap = 0; tap < taps.pixels.size(); ++tap) {
        float* sums = image + taps.pixels[tap] * filters;
        const float* terms = products.data<float>() + (row * positions + taps.positions[tap]) * filters;
        apply_vector_op(VectorOp::add, sums, terms, 0, 0, sums, filters);
        if (is_half(context.accumulator)) round_to_half(context.accumulator, sums, sums, filters);
      }
    }
  }
  return result;
}

Kernel make_conv_transpose(Setup& setup) {
  require_compute_float(setup);
  return [window = read_window(setup), extra = setup.integers("output_padding"),
          wanted = setup.integers("output_shape")](Call& call) {
    const Tensor input = channels_last(operand(call, 0));
    const Tensor& weights = call.input(1);
    const Geometry geometry =
        transposed_geometry(window, spatial_axes(input), kernel_of(input, weights.shape()), extra, wanted);
    if (input.dim(-1) != weights.dim(0) || weights.dim(0) % window.group != 0) {
      throw InputError("weights of shape ", weights.shape(), " don't fit ", input.dim(-1), " channels in ",
                       counted(window.group, "group"));
    }
    check_bias(call.optional(2), weights.dim(1) * window.group);
    call.outputs[0] = from_channels_last(
        with_bias(convolve_transposed(input, weights, geometry, window.group, *call.context), call.optional(2)));
  };
}

constexpr Operator kRows[] = {
    {"Conv", make_conv, kProduct | kAnyLayout | kLoadsWeights},
    {"ConvTranspose", make_conv_transpose, kProduct | kAnyLayout},
};

}  // namespace

Tensor convolution(const Tensor& input, const Tensor& weights, const Tensor* bias, const Window& window,
                   const KernelContext* context) {
  return channels_first(convolve(channels_last(input), {weights}, bias, window, context_or_default(context)));
}

OperatorRows convolution_operators() { return kRows; }

}  // namespace mpconvert
