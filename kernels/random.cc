// The random operators. ONNX leaves the generator open, so draws come from Call::seed, not from the seed attribute.
#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "kernels/arguments.h"

namespace mpconvert {
namespace {

DType output_dtype(Setup& setup, DType fallback) {
  setup.ignore("seed");
  return dtype_attribute(setup, "dtype", fallback);
}

// Draws offset + spread * (a standard draw), in the shape of the input or, if there is none, of the attribute.
Kernel make_draws(Setup& setup, bool normal, double offset, double spread) {
  return [=, dtype = output_dtype(setup, DType::undefined), shape = setup.integers("shape")](Call& call) {
    const Tensor* model = call.optional(0);
    Tensor y(DType::fp64, model ? model->shape() : shape);
    Random random(call.seed);
    for (double& value : y.mutable_values<double>())
      value = offset + spread * (normal ? random.normal() : random.uniform());
    call.set(0, cast(y, dtype != DType::undefined ? dtype : model ? model->dtype() : DType::fp32));
  };
}

Kernel random_normal(Setup& setup) { return make_draws(setup, true, setup.real("mean", 0), setup.real("scale", 1)); }

Kernel random_uniform(Setup& setup) {
  const double low = setup.real("low", 0);
  return make_draws(setup, false, low, setup.real("high", 1) - low);
}

Kernel bernoulli(Setup& setup) {
  return [dtype = output_dtype(setup, DType::undefined)](Call& call) {
    Tensor y = cast(call.input(0), DType::fp64).clone();
    Random random(call.seed);
    for (double& value : y.mutable_values<double>()) value = random.uniform() < value;
    call.set(0, cast(y, dtype == DType::undefined ? call.input(0).dtype() : dtype));
  };
}

Kernel multinomial(Setup& setup) {
  return [dtype = output_dtype(setup, DType::int32), draws = positive_attribute(setup, "sample_size", 1)](Call& call) {
    require_rank(call.input(0), 2, "the input");
    Tensor logits = cast(call.input(0), DType::fp64).clone(), y(DType::int64, {logits.dim(0), draws});
    const int64_t classes = logits.dim(1);
    if (classes == 0) throw InputError("there are no classes to draw from");
    Random random(call.seed);
    for (int64_t row = 0; row < y.dim(0); ++row) {
      const std::span<double> sums = logits.mutable_values<double>().subspan(row * classes, classes);
      const double peak = *std::max_element(sums.begin(), sums.end());
      double total = 0;
      for (double& value : sums) value = total += std::exp(value - peak);
      for (int64_t& drawn : y.mutable_values<int64_t>().subspan(row * draws, draws)) {
        drawn = std::upper_bound(sums.begin(), sums.end() - 1, random.uniform() * total) - sums.begin();
      }
    }
    call.set(0, cast(y, dtype));
  };
}

constexpr Operator kRandomRows[] = {
    {"Bernoulli", bernoulli},          {"Multinomial", multinomial},
    {"RandomNormal", random_normal},   {"RandomNormalLike", random_normal},
    {"RandomUniform", random_uniform}, {"RandomUniformLike", random_uniform},
};

}  // namespace

OperatorRows random_operators() { return kRandomRows; }

}  // namespace mpconvert
