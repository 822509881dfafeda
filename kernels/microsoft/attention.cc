// ONNX Runtime's Attention, which projects its input first, its int8 form, and MultiHeadAttention.
#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/gemm.h"
#include "kernels/microsoft/quantized_weights.h"
#include "kernels/microsoft/steps.h"
#include "kernels/movement/copy.h"
#include "kernels/operand.h"
#include "kernels/quantized/quantize_linear.h"
#include "kernels/transformer/attend.h"

namespace mpconvert {
namespace {

// The attributes and masks that Attention and MultiHeadAttention share.
class HeadSettings {
 public:
  explicit HeadSettings(Setup& setup)
      : heads(positive_attribute(setup, "num_heads")),
        hidden_(setup.real("mask_filter_value", -10000)),
        scale_(setup.real("scale", 0)),
        causal_(setup.integer("unidirectional", 0)) {}

  Tensor attend(Attention attention, const Tensor* past, const Tensor* mask, const Tensor* bias,
                const KernelContext* context) const {
    const int64_t keys = attention.key.dim(2);
    if (scale_ != 0) attention.scale = scale_;
    // However many new keys there are, the first query sees the cache and one more, and the last sees them all.
    if (causal_) attention.causal_offset = past ? past->dim(-2) : 0;
    attention.last_sees_all = true;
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

// Attention over queries, keys and values that lie side by side in one tensor, with one tensor for both caches.
class PackedHeads {
 public:
  explicit PackedHeads(Setup& setup)
      : settings_(setup), sizes_(setup.integers("qkv_hidden_sizes")), has_present_(setup.has_output(1)) {
    for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
      if (setup.integer(name, 0)) throw UnsupportedError(name, "=1");
    }
    if (!sizes_.empty() && sizes_.size() != 3) throw InputError("qkv_hidden_sizes must hold three numbers");
  }

  void attend(Call& call, const Tensor& all, const Tensor* mask, const Tensor* past, const Tensor* bias) const {
    const Shape sizes = sizes_.empty() ? Shape(3, all.dim(2) / 3) : sizes_;
    Tensor parts[3];
    for (int64_t i = 0, start = 0; i < 3; start += sizes[i++])
      parts[i] = split_heads(narrow(all, 2, start, sizes[i]), settings_.heads);
    for (int i = 1; past && i < 3; ++i) {
      const Tensor earlier = narrow(*past, 0, i - 1, 1).reshaped({past->shape().begin() + 1, past->shape().end()});
      parts[i] = after_past(&earlier, parts[i]);
    }
    call.set(0, settings_.attend({parts[0], parts[1], parts[2]}, past, mask, bias, call.context));
    if (!has_present_) return;
    const Tensor* present[] = {&parts[1], &parts[2]};
    Shape shape = parts[1].shape();
    shape.insert(shape.begin(), 2);
    call.set(1, concatenate(present, 0).reshaped(std::move(shape)));
  }

 private:
  HeadSettings settings_;
  Shape sizes_;
  bool has_present_;
};

Kernel packed_attention(Setup& setup) {
  require_compute_float(setup);
  return [heads = PackedHeads(setup)](Call& call) {
    load_inputs(call, {0, 2, 3, 4, 5});
    const Tensor all = plus(dense_layer(call.input(0), operand(call, 1), false, *call.context), call.optional(2));
    heads.attend(call, all, call.optional(3), call.optional(4), call.optional(5));
  };
}

Kernel quantized_attention(Setup& setup) {
  return [heads = PackedHeads(setup)](Call& call) {
    load_inputs(call, {0, 2, 3, 5, 6, 8});
    const Tensor x = dequantize(call.input(0), call.input(3), call.optional(6), {});
    heads.attend(call, plus(times_codes(x, call, 1, 4, 7), call.optional(2)), call.optional(5), call.optional(8),
                 nullptr);
  };
}

Kernel multi_head_attention(Setup& setup) {
  require_compute_float(setup);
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
    call.set(0, settings.attend({parts[0], parts[1], parts[2]}, call.optional(6), call.optional(4), call.optional(5),
                                call.context));
  };
}

constexpr Operator kMicrosoftAttentionRows[] = {
    {"Attention", packed_attention, kLoadsWeights, kMicrosoft},
    {"MultiHeadAttention", multi_head_attention, 0, kMicrosoft},
    {"QAttention", quantized_attention, kLoadsWeights, kMicrosoft},
};

}  // namespace

OperatorRows microsoft_attention_operators() { return kMicrosoftAttentionRows; }

}  // namespace mpconvert
