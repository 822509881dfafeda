// Attention and RotaryEmbedding.
#include <cmath>

#include "kernels/arguments.h"
#include "kernels/movement/copy.h"
#include "kernels/transformer/attend.h"

namespace mpconvert {
namespace {

// A mask that is shorter than the keys hides the rest.
Tensor bias_for(const Tensor& mask, int64_t keys) {
  const Tensor bias = mask.dtype() == DType::boolean ? bias_from_mask(mask, -INFINITY) : cast(mask, DType::fp32);
  if (bias.dim(-1) >= keys) return bias;
  Shape rest = bias.shape();
  rest.back() = keys - rest.back();
  const Tensor hidden = filled(std::move(rest), Tensor::scalar(-INFINITY));
  const Tensor* parts[] = {&bias, &hidden};
  return concatenate(parts, -1);
}

Kernel attention(Setup& setup) {
  require_compute_float(setup);
  setup.ignore("softmax_precision");  // within one operator, everything is fp32
  Attention settings{.softcap = setup.real("softcap", 0)};
  if (setup.has("scale")) settings.scale = setup.real("scale", 0);
  const int64_t stage = setup.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) throw UnsupportedError("qk_matmul_output_mode=", stage);
  if (setup.has_output(3)) settings.kept_stage = static_cast<ScoreStage>(stage);
  return [settings, causal = setup.integer("is_causal", 0) != 0, query_heads = setup.integer("q_num_heads", 0),
          key_heads = setup.integer("kv_num_heads", 0)](Call& call) {
    const bool merged = call.input(0).rank() == 3;
    const auto heads_of = [&](size_t input, int64_t heads) {
      return merged ? split_heads(call.input(input), heads) : call.input(input);
    };
    Attention attention = settings;
    attention.query = heads_of(0, query_heads);
    attention.key = after_past(call.optional(4), heads_of(1, key_heads));
    attention.value = after_past(call.optional(5), heads_of(2, key_heads));
    const int64_t keys = attention.key.dim(2);
    if (causal) attention.causal_offset = call.optional(4) ? call.input(4).dim(2) : 0;
    if (call.optional(3)) attention.biases.push_back(bias_for(call.input(3), keys));
    if (call.optional(6)) attention.biases.push_back(bias_from_spans({}, to_integers(call.input(6)), keys, -INFINITY));
    const Attention::Result result = attention.run(call.context);
    call.set(0, merged ? merge_heads(result.output) : result.output);
    call.set(1, attention.key);
    call.set(2, attention.value);
    call.set(3, result.scores);
  };
}

Kernel standard_rotary_embedding(Setup& setup) {
  require_compute_float(setup);
  return [interleaved = setup.integer("interleaved", 0) != 0, stated_heads = setup.integer("num_heads", 0),
          stated_size = setup.integer("rotary_embedding_dim", 0)](Call& call) {
    const bool merged = call.input(0).rank() == 3;
    const Tensor x = merged ? split_heads(call.input(0), stated_heads) : call.input(0);
    Tensor y =
        rotated(x, call.input(1), call.input(2), call.optional(3), stated_size ? stated_size : x.dim(-1), interleaved);
    call.set(0, merged ? merge_heads(y) : std::move(y));
  };
}

constexpr Operator kAttentionRows[] = {{"Attention", attention}, {"RotaryEmbedding", standard_rotary_embedding}};

}  // namespace

OperatorRows attention_operators() { return kAttentionRows; }

}  // namespace mpconvert
