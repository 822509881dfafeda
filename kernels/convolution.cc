// Conv and ConvTranspose, channels-last.
#include <algorithm>

#include "core/half.h"
#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/arm/fp16_sums.h"
#include "kernels/formula.h"
#include "kernels/movement/copy.h"
#include "kernels/onednn.h"
#include "kernels/operand.h"
#include "kernels/product_precision.h"
#include "kernels/termwise_product.h"

namespace mpconvert {
namespace {

// Unfolded windows are held this many floats at a time.
constexpr int64_t kUnfoldedFloats = 1 << 20;

Shape kernel_of(const Tensor& input, const Shape& weights) {
  if (static_cast<int64_t>(weights.size()) != input.rank()) throw InputError("the input and weights differ in rank");
  return {weights.begin() + 2, weights.end()};
}

void check_channels(const Tensor& input, const Shape& weights, int64_t expected, int64_t groups) {
  if (input.dim(-1) == expected && weights[0] % groups == 0) return;
  throw InputError("weights of shape ", weights, " don't fit ", input.dim(-1), " channels in ",
                   counted(groups, "group"));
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
Tensor convolve_unfolded(const Tensor& input, const Tensor& weights, const Tensor* bias, const Geometry& geometry,
                         int64_t groups, const KernelContext& context) {
  const int64_t depth = weights.dim(1), filters = weights.dim(0), positions = element_count(geometry.kernel);
  const int64_t in_pixels = element_count(geometry.input), out_pixels = element_count(geometry.output);
  const int64_t terms = positions * depth, total = input.dim(0) * out_pixels;
  const Tensor matrices = transpose(weights.reshaped({groups, filters / groups, depth, positions}), {0, 3, 2, 1})
                              .reshaped({groups, terms, filters / groups});
  Tensor result =
      starting_sums(image_shape(input.dim(0), geometry.output, filters), context.fuses_terms ? bias : nullptr);
  const auto add_in_fp16 = [&](int64_t first, int64_t count, const float* rows, int64_t group_step, int64_t row_step) {
    for (int64_t group = 0, width = filters / groups; group < groups; ++group) {
      add_product_in_fp16(count, width, terms, rows + group * group_step, row_step,
                          {matrices.data<float>() + group * terms * width, width},
                          result.mutable_data<float>() + first * filters + group * width, filters);
    }
  };
  const Shape unpadded(geometry.rank());
  if (context.fuses_terms && positions == 1 && geometry.input == geometry.output && geometry.pad_begin == unpadded &&
      geometry.pad_end == unpadded) {
    add_in_fp16(0, total, input.data<float>(), depth, groups * depth);  // it is its own unfolding
    return result;
  }
  const int64_t step = std::max<int64_t>(kUnfoldedFloats / (groups * terms), 1);
  Taps taps(geometry, groups * depth);
  for (int64_t first = 0; first < total; first += step) {
    const int64_t count = std::min(step, total - first);
    Tensor unfolded = Tensor::zeros(DType::fp32, {groups, count, terms});
    auto* rows = unfolded.mutable_data<float>();
    for (int64_t row = 0; row < count; ++row) {
      const float* image = input.data<float>() + (first + row) / out_pixels * in_pixels * groups * depth;
      taps.move_to((first + row) % out_pixels);
      for (size_t tap = 0; tap < taps.offsets.size(); ++tap) {
        for (int64_t group = 0; group < groups; ++group) {
          std::copy_n(image + taps.offsets[tap] + group * depth, depth,
                      rows + (group * count + row) * terms + taps.positions[tap] * depth);
        }
      }
    }
    if (context.fuses_terms) {
      add_in_fp16(first, count, rows, count * terms, terms);
    } else {
      const Tensor part = transpose(matmul(unfolded, matrices, &context), {1, 0, 2});
      std::copy_n(part.data<float>(), part.size(), result.mutable_data<float>() + first * filters);
    }
  }
  return with_bias(std::move(result), context.fuses_terms ? nullptr : bias);
}

// Unfolded, each channel would be a product of its own with a single column.
Tensor convolve_depthwise_by_terms(const Tensor& input, const Tensor& weights, const Tensor* bias,
                                   const Geometry& geometry, bool fuses_terms) {
  const int64_t channels = weights.dim(0), in_pixels = element_count(geometry.input),
                out_pixels = element_count(geometry.output);
  const Tensor by_tap = transpose(weights.reshaped({channels, element_count(geometry.kernel)}), {1, 0});
  Tensor result = starting_sums(image_shape(input.dim(0), geometry.output, channels), fuses_terms ? bias : nullptr);
  auto* sums = result.mutable_data<float>();
  parallel_for(input.dim(0) * out_pixels, grain_for(weights.size()), [&](int64_t begin, int64_t end) {
    Taps taps(geometry, channels);
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const float* image = input.data<float>() + pixel / out_pixels * in_pixels * channels;
      taps.move_to(pixel % out_pixels);
      if (fuses_terms) {
        add_taps_in_fp16(image, taps.offsets, by_tap.data<float>(), taps.positions, sums + pixel * channels, channels);
        continue;
      }
      for (size_t tap = 0; tap < taps.offsets.size(); ++tap) {
        add_rounded_terms(image + taps.offsets[tap], by_tap.data<float>() + taps.positions[tap] * channels,
                          sums + pixel * channels, channels);
      }
    }
  });
  return with_bias(std::move(result), fuses_terms ? nullptr : bias);
}

// oneDNN is not trusted with windows that lie wholly on the padding.
bool suits_onednn(const Geometry& geometry) {
  for (size_t axis = 0; axis < geometry.rank(); ++axis) {
    if (std::max(geometry.pad_begin[axis], geometry.pad_end[axis]) >= geometry.reach(axis)) return false;
  }
  return geometry.rank() <= 3 &&
         std::none_of(geometry.pad_end.begin(), geometry.pad_end.end(), [](int64_t pad) { return pad < 0; });
}

Geometry checked_geometry(const Tensor& input, const Datum& weights, const Tensor* bias, const Window& window) {
  if (compute_dtype(weights) != DType::fp32) throw_unsupported_dtype(compute_dtype(weights));
  const Shape shape = shape_of(weights);
  Geometry geometry = window_geometry(window, spatial_axes(input), kernel_of(input, shape));
  check_channels(input, shape, shape[1] * window.group, window.group);
  check_bias(bias, shape[0]);
  return geometry;
}

Tensor convolve(const Tensor& input, const Datum& weights, const Tensor* bias, const Window& window,
                const KernelContext& context) {
  const Geometry geometry = checked_geometry(input, weights, bias, window);
  const int64_t filters = shape_of(weights)[0];
  if (input.size() == 0 || filters == 0) {
    return with_bias(Tensor::zeros(DType::fp32, image_shape(input.dim(0), geometry.output, filters)), bias);
  }
  if ((context.rounds_each_term || context.fuses_terms) && window.group == filters && shape_of(weights)[1] == 1) {
    return convolve_depthwise_by_terms(input, dense(weights), bias, geometry, context.fuses_terms);
  }
  if (is_half(context.accumulator) || !suits_onednn(geometry)) {
    return convolve_unfolded(input, dense(weights), bias, geometry, window.group, context);
  }
  return onednn_convolution(input, weights, bias, geometry, window.group, context, {});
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

// As PostOp wants it for a channels-last result of this shape. Not defined() if it broadcasts in another way.
Tensor post_op_operand(const Datum& datum, const Shape& result) {
  Shape shape = shape_of(datum);
  if (shape.size() > result.size() || compute_dtype(datum) != DType::fp32) return {};
  const bool has_all_axes = shape.size() == result.size();
  shape.insert(shape.begin(), result.size() - shape.size(), 1);
  const int64_t size = element_count(shape);
  if (size == 1 || (size == shape[1] && size == result.back())) return dense(datum).reshaped({size});
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return has_all_axes && shape == result ? channels_last(datum) : Tensor();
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
  Taps taps(geometry, filters);
  for (int64_t first = 0; first < total; first += step) {
    const int64_t count = std::min(step, total - first);
    const Tensor pixels = transpose(input.part(first * groups * depth, {count, groups, depth}), {1, 0, 2});
    const Tensor products = transpose(
        matmul(pixels, matrices, &context).reshaped({groups, count * positions, filters / groups}), {1, 0, 2});
    for (int64_t row = 0; row < count; ++row) {
      float* image = result.mutable_data<float>() + (first + row) / in_pixels * out_pixels * filters;
      taps.move_to((first + row) % in_pixels);
      for (size_t tap = 0; tap < taps.offsets.size(); ++tap) {
        float* sums = image + taps.offsets[tap];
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
    const Datum& weights = operand(call, 1);
    const Shape shape = shape_of(weights);
    const Geometry geometry = transposed_geometry(window, spatial_axes(input), kernel_of(input, shape), extra, wanted);
    if (compute_dtype(weights) != DType::fp32) throw_unsupported_dtype(compute_dtype(weights));
    check_channels(input, shape, shape[0], window.group);
    const Tensor biases = bias_of(call), *bias = biases.defined() ? &biases : nullptr;
    check_bias(bias, shape[1] * window.group);
    const KernelContext& context = *call.context;
    const bool is_empty = input.size() == 0 || shape[1] == 0 || element_count(geometry.input) == 0;
    call.outputs[0] = from_channels_last(
        is_empty || is_half(context.accumulator) || !suits_onednn(geometry)
            ? with_bias(convolve_transposed(input, dense(weights), geometry, window.group, context), bias)
            : onednn_deconvolution(input, weights, bias, geometry, window.group, context));
  };
}

constexpr Operator kConvolutionRows[] = {
    {"Conv", make_conv, kAnyLayout | kLoadsWeights},
    {"ConvTranspose", make_conv_transpose, kAnyLayout | kLoadsWeights},
};

}  // namespace

Tensor convolution(const Tensor& input, const Tensor& weights, const Tensor* bias, const Window& window,
                   const KernelContext* context) {
  return channels_first(convolve(channels_last(input), {weights}, bias, window, context_or_default(context)));
}

Kernel convolution_with_post_ops(Setup& setup, const Formula& tail, size_t tail_inputs, size_t result) {
  using enum VectorOp;
  constexpr size_t kConvInputs = 3, kLongestChain = 8;
  std::vector<std::pair<VectorOp, size_t>> chain;  // with the position of its operand in the call
  for (size_t previous = result; const Instruction& each : tail) {
    const VectorOp op = each.function.vector;
    const size_t other = each.x == previous ? each.y : each.x;
    const bool is_binary =
        (op == add || op == multiply || op == minimum || op == maximum) && other < tail_inputs && other != result;
    if ((each.x != previous && each.y != previous) || is_half(each.round_to) || !(op == relu || is_binary) ||
        tail.size() > kLongestChain)
      return {};
    previous = tail_inputs + chain.size();
    chain.emplace_back(op, kConvInputs + other);
  }
  return [chain, window = read_window(setup)](Call& call) {
    const Tensor input = channels_last(operand(call, 0)), biases = bias_of(call),
                 *bias = biases.defined() ? &biases : nullptr;
    const Datum& weights = operand(call, 1);
    const Geometry geometry = checked_geometry(input, weights, bias, window);
    const Shape shape = image_shape(input.dim(0), geometry.output, shape_of(weights)[0]);
    if (input.size() == 0 || shape.back() == 0 || !suits_onednn(geometry)) return;
    std::vector<PostOp> post_ops;
    for (const auto& [op, position] : chain) {
      post_ops.push_back({op, op == relu ? Tensor() : post_op_operand(call.inputs[position], shape)});
      if (op != relu && !post_ops.back().operand.defined()) return;
    }
    call.outputs[0] =
        from_channels_last(onednn_convolution(input, weights, bias, geometry, window.group, *call.context, post_ops));
  };
}

OperatorRows convolution_operators() { return kConvolutionRows; }

}  // namespace mpconvert
