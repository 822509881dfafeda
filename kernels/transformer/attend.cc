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

// The share of the softmax that is left for the keys.
float share_beside_sink(const float* scores, int64_t count, float sink) {
  const float peak = std::max(sink, *std::max_element(scores, scores + count));
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::exp(scores[i] - peak);
  return static_cast<float>(sum / (sum + std::exp(sink - peak)));
}

// The cosines or sines for each token, as [batch, length, pairs].
Tensor angles_for(const Tensor& cache, const Tensor* position_ids, const Shape& shape) {
  if (!position_ids) return broadcast_to(cache, shape);
  require_shape(cache, {cache.dim(0), shape[2]}, "a cache");
  std::vector<int64_t> positions = to_integers(broadcast_to(*position_ids, {shape[0], shape[1]}));
  for (int64_t& position : positions) position = checked_index(position, cache.dim(0));
  return take(cache, 0, positions);
}

}  // namespace

Attention::Result Attention::run(const KernelContext* context) const {
  check_shapes(query, key, value);
  const int64_t heads = query.dim(1), queries = query.dim(2), depth = query.dim(3), keys = key.dim(2),
                width = value.dim(3);
  const Shape score_shape = {query.dim(0), heads, queries, keys};
  if (sinks.defined()) require_shape(sinks, {heads}, "the sinks");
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
      if (causal_offset && !(last_sees_all && i + 1 == queries))
        std::fill(row + std::clamp<int64_t>(i + *causal_offset + 1, 0, keys), row + keys, -INFINITY);
      if (causal_offset && window > 0)
        std::fill_n(row, std::clamp<int64_t>(i + *causal_offset + 1 - window, 0, keys), -INFINITY);
      reach(ScoreStage::biased);
      if (std::all_of(row, row + keys, [](float score) { return score == -INFINITY; })) {
        std::fill_n(row, keys, 0);
      } else {
        const float share = sinks.defined() ? share_beside_sink(row, keys, sinks.data<float>()[head % heads]) : 1;
        softmax_row(row, row, keys, false);
        if (share != 1) normalize_row(row, 0, share, nullptr, nullptr, row, keys);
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

Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, const Tensor* positions, int64_t size,
               bool interleaved) {
  require_rank(x, 4, "the input");
  const int64_t heads = x.dim(1), length = x.dim(2), width = x.dim(3), pairs = size / 2;
  if (pairs < 0 || 2 * pairs > width) throw InputError("can't rotate ", size, " elements of each head of ", x);
  const Tensor token_cosines = angles_for(cosines, positions, {x.dim(0), length, pairs});
  const Tensor token_sines = angles_for(sines, positions, {x.dim(0), length, pairs});
  const int64_t step = interleaved ? 2 : 1, partner = interleaved ? 1 : pairs;
  Tensor y = x.clone();
  parallel_for(x.dim(0) * heads * length, grain_for(width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t token = row / (heads * length) * length + row % length;
      const float *cosine = token_cosines.data<float>() + token * pairs,
                  *sine = token_sines.data<float>() + token * pairs;
      float* out = y.mutable_data<float>() + row * width;
      for (int64_t i = 0; i < pairs; ++i, out += step) {
        const float first = out[0], second = out[partner];
        out[0] = cosine[i] * first - sine[i] * second;
        out[partner] = sine[i] * first + cosine[i] * second;
      }
    }
  });
  return y;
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
