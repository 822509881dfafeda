// What ONNX Runtime's transformer optimizer fuses: activations and normalizations.
#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/microsoft/steps.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

template <VectorOp kOp>
Kernel biased_activation(Setup& setup) {
  require_compute_float(setup);
  return [](Call& call) { call.set(0, activated(plus(call.input(0), call.optional(1)), kOp)); };
}

Kernel quick_gelu(Setup& setup) {
  require_compute_float(setup);
  return [alpha = setup.real("alpha", 1.702F)](Call& call) {
    call.set(0, activated(call.input(0), VectorOp::swish, alpha));
  };
}

Tensor normalized(const Tensor& x, const Tensor& gamma, const Tensor* beta, float epsilon, bool centred) {
  const int64_t width = x.dim(-1);
  require_shape(gamma, {width}, "gamma");
  if (beta) require_shape(*beta, {width}, "beta");
  Tensor y(DType::fp32, x.shape());
  parallel_for(width ? x.size() / width : 0, grain_for(2 * width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float* in = x.data<float>() + row * width;
      const RowMoments moments = row_moments(in, width, centred);
      normalize_row(in, moments.mean, 1 / std::sqrt(moments.variance + epsilon), gamma.data<float>(),
                    beta ? beta->data<float>() : nullptr, y.mutable_data<float>() + row * width, width);
    }
  });
  return y;
}

template <bool kCentred>
Kernel skip_normalization(Setup& setup) {
  require_compute_float(setup);
  if (setup.has_output(1) || setup.has_output(2)) throw UnsupportedError("the outputs for training");
  return [epsilon = setup.real("epsilon", 1e-12F)](Call& call) {
    const Tensor sum = plus(plus(call.input(0), &call.input(1)), call.optional(kCentred ? 4 : 3));
    call.set(0, normalized(sum, call.input(2), kCentred ? call.optional(3) : nullptr, epsilon, kCentred));
    call.set(3, sum);
  };
}

Tensor look_up(const Tensor& table, const Tensor& ids) {
  require_rank(table, 2, "an embedding table");
  require_rank(ids, 2, "ids");
  std::vector<int64_t> rows = to_integers(ids);
  for (int64_t& row : rows) row = checked_index(row, table.dim(0));
  return take(table, 0, rows).reshaped({ids.dim(0), ids.dim(1), table.dim(1)});
}

Kernel embed_layer_normalization(Setup& setup) {
  setup.ignore("mask_index_type");  // says whether the second output is used
  return [epsilon = setup.real("epsilon", 1e-12F)](Call& call) {
    const Tensor& ids = call.input(0);
    const int64_t batch = ids.dim(0), length = ids.dim(1);
    const Tensor positions =
        call.optional(8) ? look_up(call.input(3), call.input(8)) : narrow(call.input(3), 0, 0, length);
    Tensor sum = plus(look_up(call.input(2), ids), &positions);
    if (call.optional(1)) {
      const Tensor segments = look_up(call.input(4), call.input(1));
      sum = plus(sum, &segments);
    }
    Tensor visible = Tensor::zeros(DType::int32, {batch});
    if (const Tensor* mask = call.optional(7)) {
      require_shape(*mask, ids.shape(), "the mask");
      for (int64_t i = 0; i < mask->size(); ++i)
        visible.mutable_data<int32_t>()[i / length] += mask->data<int32_t>()[i] == 1;
    }
    call.set(0, normalized(sum, call.input(5), call.optional(6), epsilon, true));
    call.set(1, visible);
    call.set(2, sum);
  };
}

constexpr Operator kFusedTransformerRows[] = {
    {"BiasGelu", biased_activation<VectorOp::gelu>, 0, kMicrosoft},
    {"EmbedLayerNormalization", embed_layer_normalization, 0, kMicrosoft},
    {"FastGelu", biased_activation<VectorOp::gelu_tanh>, 0, kMicrosoft},
    {"Gelu", biased_activation<VectorOp::gelu>, 0, kMicrosoft},
    {"QuickGelu", quick_gelu, 0, kMicrosoft},
    {"SkipLayerNormalization", skip_normalization<true>, 0, kMicrosoft},
    {"SkipSimplifiedLayerNormalization", skip_normalization<false>, 0, kMicrosoft},
};

}  // namespace

OperatorRows fused_transformer_operators() { return kFusedTransformerRows; }

}  // namespace mpconvert
