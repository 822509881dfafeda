// Scaled dot-product attention, which the standard operator and ONNX Runtime's are built from.
#pragma once

#include <optional>

#include "kernels/kernel.h"

namespace mpconvert {

// The point at which scores are copied out, numbered as qk_matmul_output_mode.
enum class ScoreStage : uint8_t { scaled, capped, biased, normalized };

// Tensors are fp32 and shaped [batch, heads, length, size]. Several query heads may share one of key and value.
struct Attention {
  Tensor query, key, value;
  std::vector<Tensor> biases;            // added to the scores, and broadcast over [batch, heads, queries]
  std::optional<float> scale;            // default: 1 / sqrt(size)
  float softcap = 0;                     // if positive, scores become softcap * tanh(score / softcap)
  std::optional<int64_t> causal_offset;  // if given, query i sees the keys up to i + offset
  int64_t window = -1;                   // if positive, only the last so many of those
  Tensor sinks;                          // if defined, a score for each head that joins the softmax, with no value
  std::optional<ScoreStage> kept_stage;
  bool last_sees_all = false;  // the last query has no causal limit

  struct Result {
    Tensor output, scores;
  };
  // A query that may see no key gives zeros.
  Result run(const KernelContext* context) const;
};

// [batch, length, heads * size] to [batch, heads, length, size], and back.
Tensor split_heads(const Tensor& tensor, int64_t heads);
Tensor merge_heads(const Tensor& tensor);
// `past`, if any, followed by `present` along the length.
Tensor after_past(const Tensor* past, const Tensor& present);
// Rotary embedding of the first `size` elements of each head. The angles have a row for each position, or without
// `positions` one for each token.
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, const Tensor* positions, int64_t size,
               bool interleaved);
// 0 where `mask` is not zero, and `hidden` elsewhere.
Tensor bias_from_mask(const Tensor& mask, float hidden);
// A bias [batch, 1, 1, keys] that hides all but the keys from starts[i] to before ends[i]. Without `starts`, from 0.
Tensor bias_from_spans(std::span<const int64_t> starts, std::span<const int64_t> ends, int64_t keys, float hidden);

}  // namespace mpconvert
