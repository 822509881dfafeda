#include "kernels/transformer/attend.h"

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/gemm.h"
#include "kernels/movement/copy.h"
#include "kernels/vector_math.h"

namespace mpconvert {
namespace {

void check_shapes(const Tensor& query, const Tensor& key, const Tensor& value) {
  require_rank(query, 4, "the query");
  require_shape(key, {query.dim(0), key.dim(1), key.dim(2), query.dim(3)}, "the key");
  require_shape(value, {query.dim(0), key.dim(1), key.dim(2), value.dim(3)}, "the value");
  if (key.dim(1) == 0 || query.dim(1) % key.dim(1) != 0)
    throw InputError("the heads of key ", key, " don't fit query ", query);
}

void cap(float* scores, int64_t count, float limit) {
  for (int64_t i = 0; i < count; ++i) scores[i] /= limit;
  apply_vector_op(VectorOp::tanh, scores, nullptr, 0, 0, scores, count);
  for (int64_t i = 0; i < count; ++i) scores[i] *= limit;
}

}  // namespace

Attention::Result Attention::run(const KernelContext* context) const {
  check_shapes(query, key, value);
  const int64_t heads = query.dim(1), queries = query.dim(2), depth = query.dim(3), keys = key.dim(2),
                width = value.dim(3);
  const Shape score_shape = {query.dim(0), heads, queries, keys};
  std::vector<Shape> bias_strides;
  for (const Tensor& bias : biases) {
    if (bias.dim(-1) != keys) throw InputError("mask ", bias, " does not fit ", keys, " keys");
    bias_strides.push_back(broadcast_strides(bias.shape(), score_shape));
  }
  Result result{Tensor::zeros(DType::fp32, {query.dim(0), heads, queries, width})};
  if (kept_stage) result.scores = Tensor(DType::fp32, score_shape);
  if (element_count(score_shape) == 0) return result;

  parallel_tasks(query.dim(0) * heads, [&](int64_t head) {
    const int64_t shared_head = head / (heads / key.dim(1));
    Tensor buffer(DType::fp32, {queries, keys});
    float* scores = buffer.mutable_data<float>();
    gemm(false, true, queries, keys, depth, scale.value_or(1 / std::sqrt(static_cast<float>(depth))),
         query.data<float>() + head * queries * depth, key.data<float>() + shared_head * keys * depth, 0, scores,
         context);
    for (int64_t i = 0; i < queries; ++i) {
      float* row = scores + i * keys;
      const auto reach = [&](ScoreStage stage) {
        if (stage == kept_stage)
          std::copy_n(row, keys, result.scores.mutable_data<float>() + (head * queries + i) * keys);
      };
      reach(ScoreStage::scaled);
      if (softcap > 0) cap(row, keys, softcap);
      reach(ScoreStage::capped);
      for (size_t b = 0; b < biases.size(); ++b) {
        const Shape& strides = bias_strides[b];
        const float* bias =
            biases[b].data<float>() + head / heads * strides[0] + head % heads * strides[1] + i * strides[2];
        apply_vector_op(VectorOp::add, row, bias, 0, 0, row, keys);
      }
      if (causal_offset) std::fill(row + std::clamp<int64_t>(i + *causal_offset + 1, 0, keys), row + keys, -INFINITY);
      reach(ScoreStage::biased);
      if (std::all_of(row, row + keys, [](float score) { return score == -INFINITY; })) {
        std::fill_n(row, keys, 0);
      } else {
        softmax_row(row, row, keys, false);
      }
      reach(ScoreStage::normalized);
    }
    gemm(false, false, queries, width, keys, 1, scores, value.data<float>() + shared_head * keys * width, 0,
         result.output.mutable_data<float>() + head * queries * width, context);
  });
  return result;
}

Tensor split_heads(const Tensor& tensor, int64_t heads) {
  if (tensor.rank() != 3 || heads < 1 || tensor.dim(2) % heads != 0)
    throw InputError("can't split ", tensor, " into ", heads, " heads");
  return transpose(tensor.reshaped({tensor.dim(0), tensor.dim(1), heads, tensor.dim(2) / heads}), {0, 2, 1, 3});
}

Tensor merge_heads(const Tensor& tensor) {
  return transpose(tensor, {0, 2, 1, 3}).reshaped({tensor.dim(0), tensor.dim(2), tensor.dim(1) * tensor.dim(3)});
}

Tensor after_past(const Tensor* past, const Tensor& present) {
  const Tensor* parts[] = {past, &present};
  return past ? concatenate(parts, 2) : present;
}

Tensor bias_from_mask(const Tensor& mask, float hidden) {
  const Tensor flags = cast(mask, DType::boolean);
  Tensor bias(DType::fp32, mask.shape());
  std::transform(flags.data<bool>(), flags.data<bool>() + flags.size(), bias.mutable_data<float>(),
                 [hidden](bool visible) { return visible ? 0 : hidden; });
  return bias;
}

Tensor bias_from_spans(std::span<const int64_t> starts, std::span<const int64_t> ends, int64_t keys, float hidden) {
  Tensor bias(DType::fp32, {std::ssize(ends), 1, 1, keys});
  float* out = bias.mutable_data<float>();
  for (size_t item = 0; item < ends.size(); ++item) {
    for (int64_t key = 0; key < keys; ++key)
      *out++ = key < ends[item] && (starts.empty() || key >= starts[item]) ? 0 : hidden;
  }
  return bias;
}

}  // namespace mpconvert
