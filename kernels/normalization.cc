// Softmax and the normalizations.
#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/context.h"
#include "kernels/formula.h"
#include "kernels/gemm.h"
#include "kernels/operand.h"

namespace mpconvert {
namespace {

struct Row {
  int64_t index;
  const float* in;
  float* out;
  int64_t size;
};

int64_t size_from(const Tensor& tensor, size_t axis) { return element_count(std::span(tensor.shape()).subspan(axis)); }

// Rows are runs of `size` elements. A row's output may be its input.
Tensor map_rows(const Tensor& input, int64_t size, FunctionRef<void(Row)> function) {
  Tensor result = input.is_exclusive() ? input : Tensor(DType::fp32, input.shape());
  if (input.size() == 0) return result;
  const float* in = input.data<float>();
  float* out = result.mutable_data<float>();
  parallel_for(input.size() / size, kElementGrain / 2 / size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) function({row, in + row * size, out + row * size, size});
  });
  return result;
}

// Rows run along `axes`.
Tensor map_along(const Tensor& input, const Shape& axes, FunctionRef<void(Row)> function) {
  std::vector<bool> along(input.rank());
  for (const int64_t axis : axes) along[normalize_axis(axis, input.rank())] = true;
  Shape perm, inverse(input.rank());
  int64_t size = 1;
  for (const bool last : {false, true}) {
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      if (along[axis] != last) continue;
      inverse[axis] = static_cast<int64_t>(perm.size());
      perm.push_back(axis);
      if (last) size *= input.dim(axis);
    }
  }
  if (std::is_sorted(perm.begin(), perm.end())) return map_rows(input, size, function);
  return transpose(map_rows(transpose(input, perm), size, function), inverse);
}

// Before opset 13, all axes from `axis` on count as one.
Kernel softmax(Setup& setup, bool logarithm) {
  require_compute_float(setup);
  const bool flattens = setup.opset() < 13;
  return [=, axis = setup.integer("axis", flattens ? 1 : -1)](Call& call) {
    const Tensor& input = call.input(0);
    const auto function = [&](Row row) { softmax_row(row.in, row.out, row.size, logarithm); };
    call.set(0, flattens ? map_rows(input, size_from(input, normalize_axis(axis, input.rank())), function)
                         : map_along(input, {axis}, function));
  };
}

void require_wide_statistics(Setup& setup) {
  require_compute_float(setup);
  const int64_t type = setup.integer("stash_type", static_cast<int64_t>(DType::fp32));
  if (type != static_cast<int64_t>(DType::fp32)) throw UnsupportedError("stash_type=", type);
}

// A scale or bias, as a whole number of rows that repeat.
class RowParameter {
 public:
  RowParameter(const Tensor* given, const Tensor& input, size_t axis) {
    if (!given) return;
    const size_t first = std::min<size_t>(axis, std::max<int64_t>(input.rank() - given->rank(), 0));
    rows_ = broadcast_to(*given, Shape(input.shape().begin() + static_cast<int64_t>(first), input.shape().end()));
  }
  const float* at(Row row) const {
    return rows_.defined() ? rows_.data<float>() + row.index * row.size % rows_.size() : nullptr;
  }

 private:
  Tensor rows_;
};

// LayerNormalization, or RMSNormalization if not `centered`.
Kernel layer_normalization(Setup& setup, bool centered) {
  require_wide_statistics(setup);
  return [=, given_axis = setup.integer("axis", -1), epsilon = setup.real("epsilon", 1e-5F)](Call& call) {
    const Tensor& input = call.input(0);
    const size_t axis = normalize_axis(given_axis, input.rank());
    const RowParameter scale(&call.input(1), input, axis), bias(call.optional(2), input, axis);
    Shape reduced = input.shape();
    std::fill(reduced.begin() + static_cast<int64_t>(axis), reduced.end(), 1);
    Tensor means = Tensor::zeros(DType::fp32, reduced), factors = Tensor::zeros(DType::fp32, reduced);
    call.set(0, map_rows(input, size_from(input, axis), [&](Row row) {
               const RowMoments moments = row_moments(row.in, row.size, centered);
               const float factor = 1 / std::sqrt(moments.variance + epsilon);
               normalize_row(row.in, moments.mean, factor, scale.at(row), bias.at(row), row.out, row.size);
               means.mutable_data<float>()[row.index] = moments.mean;
               factors.mutable_data<float>()[row.index] = factor;
             }));
    call.set(1, centered ? means : factors);
    call.set(2, factors);
  };
}

// input * scale + bias, where those have the shape that broadcasts along the input's channels.
Tensor scale_and_shift(Tensor input, const Tensor& scale, const Tensor& bias, const Shape& shape, const Call& call) {
  broadcast_strides(shape, input.shape());
  Datum operands[] = {{std::move(input)}, {scale.reshaped(shape)}, {bias.reshaped(shape)}};
  return evaluate(scale_and_shift_formula(), operands, call.context->reference);
}

Shape channel_shape(int64_t channels, int64_t rank) {
  Shape shape(std::max<int64_t>(rank - 1, 1), 1);
  shape[0] = channels;
  return shape;
}

// Scales and biases are per channel, or per group in opset 18's GroupNormalization.
void normalize_groups(Call& call, int64_t groups, float epsilon) {
  const Tensor& input = call.input(0);
  const int64_t channels = input.dim(1), parts = call.input(1).size();
  if (groups <= 0 || channels % groups != 0) throw InputError("can't divide ", channels, " channels into ", groups);
  if (parts != channels && parts != groups) throw InputError("the scale fits neither the channels nor the groups");
  if (input.size() == 0) return call.set(0, input);
  const auto normalize = [&](Row row) {
    const RowMoments moments = row_moments(row.in, row.size, true);
    normalize_row(row.in, moments.mean, 1 / std::sqrt(moments.variance + epsilon), nullptr, nullptr, row.out, row.size);
  };
  const int64_t item = size_from(input, 1);
  Tensor normalized = map_rows(input, item / groups, normalize).reshaped({input.dim(0), parts, item / parts});
  call.set(
      0,
      scale_and_shift(std::move(normalized), call.input(1), call.input(2), {parts, 1}, call).reshaped(input.shape()));
}

Kernel make_instance_normalization(Setup& setup) {
  require_compute_float(setup);
  return
      [epsilon = setup.real("epsilon", 1e-5F)](Call& call) { normalize_groups(call, call.input(0).dim(1), epsilon); };
}

Kernel make_group_normalization(Setup& setup) {
  require_wide_statistics(setup);
  return [groups = setup.integer("num_groups"), epsilon = setup.real("epsilon", 1e-5F)](Call& call) {
    normalize_groups(call, groups, epsilon);
  };
}

Kernel make_batch_normalization(Setup& setup) {
  require_compute_float(setup);
  setup.ignore("momentum");
  if (setup.integer("training_mode", 0) || setup.has_output(1)) throw UnsupportedError("training mode");
  return [epsilon = setup.real("epsilon", 1e-5F), spatial = setup.integer("spatial", 1)](Call& call) {
    if (call.inputs.size() != 5) throw InputError("expected 5 inputs");
    const auto [scale, shift] = batch_normalization_terms(call.inputs.last<4>(), epsilon);
    const int64_t channels = scale.size();
    const bool last = call.inputs[0].channels_last && spatial;
    const Shape shape = last      ? Shape{channels}
                        : spatial ? channel_shape(channels, call.input(0).rank())
                                  : call.input(1).shape();
    Tensor input = last ? call.input(0) : dense(call.inputs[0]);
    call.outputs[0] = {.tensor = scale_and_shift(std::move(input), scale, shift, shape, call), .channels_last = last};
  };
}

Kernel make_lrn(Setup& setup) {
  require_compute_float(setup);
  const int64_t size = setup.integer("size");
  if (size <= 0) throw InputError("size must be positive, but is ", size);
  const float alpha = setup.real("alpha", 1e-4F) / static_cast<float>(size);
  return [=, beta = setup.real("beta", 0.75F), bias = setup.real("bias", 1)](Call& call) {
    const Datum& input = operand(call, 0);
    const bool last = input.tensor.rank() >= 3;
    const Tensor pixels = last ? channels_last(input) : input.tensor;
    // The input keeps a second handle, so rows are not overwritten while their neighbours are read.
    const Tensor kept = pixels;  // NOLINT(performance-unnecessary-copy-initialization)
    Tensor result = map_rows(kept, kept.dim(-1), [&](Row row) {
      for (int64_t channel = 0; channel < row.size; ++channel) {
        float sum = 0;
        const int64_t end = std::min(row.size, channel + size / 2 + 1);
        for (int64_t i = std::max<int64_t>(0, channel - (size - 1) / 2); i < end; ++i) sum += row.in[i] * row.in[i];
        row.out[channel] = row.in[channel] * std::pow(bias + alpha * sum, -beta);
      }
    });
    call.outputs[0] = {.tensor = std::move(result), .channels_last = last};
  };
}

Kernel make_lp_normalization(Setup& setup) {
  require_compute_float(setup);
  const int64_t p = setup.integer("p", 2);
  if (p != 1 && p != 2) throw UnsupportedError("p=", p);
  return [p, axis = setup.integer("axis", -1)](Call& call) {
    call.set(0, map_along(call.input(0), {axis}, [&](Row row) {
               double sum = 0;
               for (const double x : std::span(row.in, row.size)) sum += p == 1 ? std::fabs(x) : x * x;
               const double norm = p == 1 ? sum : std::sqrt(sum);
               for (int64_t i = 0; i < row.size; ++i) row.out[i] = norm == 0 ? 0 : static_cast<float>(row.in[i] / norm);
             }));
  };
}

Kernel make_mean_variance_normalization(Setup& setup) {
  require_compute_float(setup);
  return [axes = setup.integers("axes", {0, 2, 3})](Call& call) {
    call.set(0, map_along(call.input(0), axes, [](Row row) {
               const RowMoments moments = row_moments(row.in, row.size, true);
               const float factor = 1 / (std::sqrt(moments.variance) + 1e-9F);
               normalize_row(row.in, moments.mean, factor, nullptr, nullptr, row.out, row.size);
             }));
  };
}

constexpr Operator kNormalizationRows[] = {
    {"Softmax", [](Setup& setup) { return softmax(setup, false); }},
    {"LogSoftmax", [](Setup& setup) { return softmax(setup, true); }},
    {"LayerNormalization", [](Setup& setup) { return layer_normalization(setup, true); }},
    {"RMSNormalization", [](Setup& setup) { return layer_normalization(setup, false); }},
    {"SimplifiedLayerNormalization", [](Setup& setup) { return layer_normalization(setup, false); }},
    {"InstanceNormalization", make_instance_normalization},
    {"GroupNormalization", make_group_normalization},
    {"MeanVarianceNormalization", make_mean_variance_normalization},
    {"LpNormalization", make_lp_normalization},
    {"LRN", make_lrn, kAnyLayout},
    // Its statistics are constants, so it is only a scale and a shift.
    {"BatchNormalization", make_batch_normalization, kAnyLayout},
};

}  // namespace

std::array<Tensor, 2> batch_normalization_terms(std::span<const Datum, 4> parameters, float epsilon) {
  std::vector<float> scale = to_floats(parameters[0].tensor), shift = to_floats(parameters[1].tensor);
  const std::vector<float> mean = to_floats(parameters[2].tensor), variance = to_floats(parameters[3].tensor);
  if (shift.size() != scale.size() || mean.size() != scale.size() || variance.size() != scale.size()) {
    throw InputError("the scale, bias, mean and variance differ in size");
  }
  for (size_t i = 0; i < scale.size(); ++i) {
    scale[i] /= std::sqrt(variance[i] + epsilon);
    shift[i] -= mean[i] * scale[i];
  }
  return {Tensor::vector(scale), Tensor::vector(shift)};
}

const Formula& scale_and_shift_formula() {
  static const Formula formula = {{element_function("Mul"), 0, 1}, {element_function("Add"), 3, 2}};
  return formula;
}

OperatorRows normalization_operators() { return kNormalizationRows; }

}  // namespace mpconvert
