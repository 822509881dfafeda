// What ONNX Runtime's transformer optimizer fuses: activations, normalizations and attention.
#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/gemm.h"
#include "kernels/microsoft/steps.h"
#include "kernels/movement/copy.h"
#include "kernels/transformer/attend.h"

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

// The attributes and masks that Attention and MultiHeadAttention share.
class HeadSettings {
 public:
  explicit HeadSettings(Setup& setup)
      : heads(positive_attribute(setup, "num_heads")),
        hidden_(setup.real("mask_filter_value", -10000)),
        scale_(setup.real("scale", 0)),
        causal_(setup.integer("unidirectional", 0)) {
    require_compute_float(setup);
  }

  Tensor attend(Attention attention, const Tensor* mask, const Tensor* bias, const KernelContext* context) const {
    const int64_t keys = attention.key.dim(2);
    if (scale_ != 0) attention.scale = scale_;
    if (causal_) attention.causal_offset = keys - attention.query.dim(2);
    if (mask) attention.biases.push_back(bias_for(*mask, attention.query.dim(0), keys));
    if (bias) attention.biases.push_back(*bias);
    return merge_heads(attention.run(context).output);
  }

  int64_t heads;

 private:
  // A vector holds each sequence's end, and then perhaps each one's start. Other masks hold a flag for each key.
  Tensor bias_for(const Tensor& mask, int64_t batch, int64_t keys) const {
    if (mask.rank() == 1 && (mask.size() == batch || mask.size() == 2 * batch)) {
      const std::vector<int64_t> bounds = to_integers(mask);
      return bias_from_spans(std::span(bounds).subspan(batch), std::span(bounds).first(batch), keys, hidden_);
    }
    if (mask.rank() != 2 && mask.rank() != 3) throw UnsupportedError("a mask shaped ", mask.shape());
    const int64_t rows = mask.rank() == 3 ? mask.dim(1) : 1;
    return broadcast_to(bias_from_mask(mask, hidden_).reshaped({mask.dim(0), 1, rows, mask.dim(-1)}),
                        {mask.dim(0), 1, rows, keys});
  }

  float hidden_, scale_;
  bool causal_;
};

Kernel packed_attention(Setup& setup) {
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (setup.integer(name, 0)) throw UnsupportedError(name, "=1");
  }
  const std::vector<int64_t> stated = setup.integers("qkv_hidden_sizes");
  if (!stated.empty() && stated.size() != 3) throw InputError("qkv_hidden_sizes must hold three numbers");
  return [stated, settings = HeadSettings(setup), has_present = setup.has_output(1)](Call& call) {
    const Tensor all = plus(matmul(call.input(0), call.input(1), call.context), call.optional(2));
    const Shape sizes = stated.empty() ? Shape(3, all.dim(2) / 3) : stated;
    Tensor parts[3];
    for (int64_t i = 0, start = 0; i < 3; start += sizes[i++])
      parts[i] = split_heads(narrow(all, 2, start, sizes[i]), settings.heads);
    for (int i = 1; call.optional(4) && i < 3; ++i) {
      const Tensor& both = call.input(4);
      const Tensor past = narrow(both, 0, i - 1, 1).reshaped({both.shape().begin() + 1, both.shape().end()});
      parts[i] = after_past(&past, parts[i]);
    }
    call.set(0, settings.attend({parts[0], parts[1], parts[2]}, call.optional(3), call.optional(5), call.context));
    if (!has_present) return;
    const Tensor* present[] = {&parts[1], &parts[2]};
    Shape shape = parts[1].shape();
    shape.insert(shape.begin(), 2);
    call.set(1, concatenate(present, 0).reshaped(std::move(shape)));
  };
}

Kernel multi_head_attention(Setup& setup) {
  if (!setup.has_input(2)) throw UnsupportedError("packed keys and values");
  if (setup.has_input(8) || setup.has_input(9) || setup.has_output(3))
    throw UnsupportedError("a shared buffer or the qk output");
  return [settings = HeadSettings(setup)](Call& call) {
    Tensor parts[3];
    for (int64_t i = 0, start = 0; i < 3; ++i) {
      parts[i] = call.input(i);
      // Keys and values that come split into heads have had their bias added.
      if (parts[i].rank() == 4) continue;
      const int64_t width = parts[i].dim(2);
      const Tensor bias = call.optional(3) ? narrow(call.input(3), 0, start, width) : Tensor();
      parts[i] = split_heads(plus(parts[i], bias.defined() ? &bias : nullptr), settings.heads);
      start += width;
    }
    for (size_t i = 1; i < 3; ++i) call.set(i, parts[i] = after_past(call.optional(5 + i), parts[i]));
    call.set(0, settings.attend({parts[0], parts[1], parts[2]}, call.optional(4), call.optional(5), call.context));
  };
}

constexpr Operator kRows[] = {
    {"Attention", packed_attention, 0, kMicrosoft},
    {"BiasGelu", biased_activation<VectorOp::gelu>, 0, kMicrosoft},
    {"EmbedLayerNormalization", embed_layer_normalization, 0, kMicrosoft},
    {"FastGelu", biased_activation<VectorOp::gelu_tanh>, 0, kMicrosoft},
    {"Gelu", biased_activation<VectorOp::gelu>, 0, kMicrosoft},
    {"MultiHeadAttention", multi_head_attention, 0, kMicrosoft},
    {"QuickGelu", quick_gelu, 0, kMicrosoft},
    {"SkipLayerNormalization", skip_normalization<true>, 0, kMicrosoft},
    {"SkipSimplifiedLayerNormalization", skip_normalization<false>, 0, kMicrosoft},
};

}  // namespace

OperatorRows fused_transformer_operators() { return kRows; }

}  // namespace mpconvert
