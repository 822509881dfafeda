// Attention in its several forms, and rotary embedding. The attention weights are computed again, not kept.
#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/hash.h"
#include "gradients/rule.h"
#include "gradients/rules/matrix.h"
#include "gradients/rules/normalization.h"
#include "graph/schema.h"

namespace mpconvert {
namespace {

// Queries, keys or values as [batch, heads, length, size].
struct Heads {
  Term term;
  Shape shape;

  int64_t length() const { return shape[2]; }
};

// From [batch, length, heads * size], unless they are split already.
Heads to_heads(Term x, const Shape& shape, int64_t heads) {
  if (shape.size() == 4) return {x, shape};
  const int64_t size = shape[2] / heads;
  return {permute(reshape(x, {shape[0], shape[1], heads, size}), {0, 2, 1, 3}), {shape[0], heads, shape[1], size}};
}

Term from_heads(Term x, const Shape& shape) { return shape.size() == 4 ? x : reshape(permute(x, {0, 2, 1, 3}), shape); }

// With the first `length` steps of a cache in front.
Heads after_cache(Vjp& v, size_t cache, int64_t length, Heads fresh) {
  if (length == 0) return fresh;
  fresh.term = concat({slice(v.input(cache), 2, 0, length), fresh.term}, 2);
  fresh.shape[2] += length;
  return fresh;
}

// Gives the cache its part of the gradient of `all`, and returns the rest.
Term split_off_cache(Vjp& v, size_t cache, int64_t length, const Heads& all, Term gradient) {
  if (length == 0) return gradient;
  Shape shape = all.shape;
  shape[2] = length;
  if (v.wants(cache)) v.add(cache, embed(slice(gradient, 2, 0, length), shape, Shape(4), v.shape(cache)));
  return slice(gradient, 2, length, all.length() - length);
}

// Query i sees the keys up to i + offset; with a positive window, only the last so many of those.
Weight causal_bias(int64_t queries, int64_t keys, int64_t offset, int64_t window = -1) {
  const auto produce = [=] {
    Tensor bias(DType::fp32, {queries, keys});
    float* element = bias.mutable_data<float>();
    for (int64_t last = offset; last < offset + queries; ++last) {
      for (int64_t key = 0; key < keys; ++key)
        *element++ = key <= last && (window <= 0 || key > last - window) ? 0 : -INFINITY;
    }
    return bias;
  };
  return Weight::deferred(DType::fp32, {queries, keys}, produce,
                          mix(0, cat("causal", Shape{queries, keys, offset, window})));
}

Term hiding_bias(Term visible, float hidden) {
  const Term is_hidden = is_equal(as_float(visible), visible.number(0));
  return masked(is_hidden, visible.number(hidden));
}

using HeadTriple = std::array<Heads, 3>;  // queries, keys, values

// The gradients of all three, from those of the outputs: the result, and the caches of keys and values.
// `bias` is added to the scores, and holds the input `bias_input` as it is.
std::array<Term, 3> attention_gradients(Vjp& v, const HeadTriple& heads, Term bias, std::optional<size_t> bias_input) {
  const auto& [query, key, value] = heads;
  std::array<Term, 3> gradients;
  for (const size_t index : {1, 2}) {
    if (v.gradient(index)) gradients[index] = slice(v.gradient(index), 2, 0, key.length());
  }
  if (!v.gradient()) return gradients;
  // The queries that share a head of keys become more rows of one product.
  const int64_t batch = query.shape[0], rows = query.shape[1] / key.shape[1] * query.length();
  const auto grouped = [&, key_heads = key.shape[1]](Term x) { return reshape(x, {batch, key_heads, rows, -1}); };
  const auto product = [](Term left, Term right) { return emit("MatMul", {left, right}); };
  const Shape score_shape = {batch, query.shape[1], query.length(), key.length()};
  const float stated = v.node.real("scale", 0), cap = v.node.real("softcap", 0);
  const float scale = stated != 0 ? stated : 1 / std::sqrt(static_cast<float>(query.shape[3]));

  const Term queries = grouped(query.term * scale);
  const Term scores = reshape(product(queries, matrix_transpose(key.term, 4)), score_shape);
  const Term squashed = cap > 0 ? emit("Tanh", {scores * (1 / cap)}) : Term();
  Term weights = emit("Softmax", {(squashed ? squashed * cap : scores) + bias});
  if (bias) weights = finite_part(weights);  // a query may see no key

  const Term result = grouped(to_heads(v.gradient(), v.output_shape(), query.shape[1]).term);
  Term by_score =
      softmax_gradient(weights, reshape(product(result, matrix_transpose(value.term, 4)), score_shape), {-1});
  if (bias_input && v.wants(*bias_input)) v.add(*bias_input, sum_to_shape(by_score, score_shape, v.shape(*bias_input)));
  by_score = grouped(squashed ? by_score * (1 - squashed * squashed) : by_score);
  gradients[0] = reshape(product(by_score, key.term), query.shape) * scale;
  gradients[1] = gradients[1] + product(matrix_transpose(by_score, 4), queries);
  gradients[2] = gradients[2] + product(matrix_transpose(grouped(weights), 4), result);
  return gradients;
}

int64_t cache_length(const Vjp& v, size_t cache) { return v.node.input(cache) ? v.shape(cache)[2] : 0; }

// For the operators whose first three inputs are these, and whose caches are the inputs from `key_cache` on.
void add_head_gradients(Vjp& v, const HeadTriple& heads, std::array<Term, 3> gradients, size_t key_cache) {
  for (size_t index = 0; index < 3; ++index) {
    Term gradient = gradients[index];
    if (!gradient) continue;
    if (index > 0)
      gradient = split_off_cache(v, key_cache + index - 1, cache_length(v, key_cache), heads[index], gradient);
    if (v.wants(index)) v.add(index, from_heads(gradient, v.shape(index)));
  }
}

void vjp_attention(Vjp& v) {
  constexpr size_t kMask = 3, kKeyCache = 4, kLengths = 6, kScores = 3;
  const int64_t past = cache_length(v, kKeyCache), keys = past + v.shape(1)[v.rank(1) - 2];
  if (v.gradient(kScores) || v.node.input(kLengths) || (v.node.input(kMask) && v.shape(kMask).back() != keys))
    throw UnsupportedError("padded keys or the scores");
  HeadTriple heads;
  for (size_t index = 0; index < 3; ++index) {
    heads[index] = to_heads(v.input(index), v.shape(index), v.node.integer(index ? "kv_num_heads" : "q_num_heads", 0));
    if (index > 0) heads[index] = after_cache(v, kKeyCache + index - 1, past, heads[index]);
  }
  Term bias = v.input(kMask);
  if (bias) bias = bias.value->dtype() == DType::boolean ? hiding_bias(bias, -INFINITY) : as_float(bias);
  if (v.node.integer("is_causal", 0)) bias = bias + heads[0].term.constant(causal_bias(heads[0].length(), keys, past));
  add_head_gradients(v, heads, attention_gradients(v, heads, bias, kMask), kKeyCache);
}

// Whether a mask of com.microsoft, if there is one, has a flag for each key or each sequence's length.
bool is_plain_mask(const Vjp& v, size_t mask) {
  return !v.node.input(mask) || v.rank(mask) == 2 || v.rank(mask) == 3 || v.shape(mask) == Shape{v.shape()[0]};
}

// 0 before each sequence's length, and `hidden` from there on: [batch, 1, 1, keys].
Term length_bias(Term lengths, int64_t keys, float hidden) {
  const Term positions = as_float(lengths.integers(axis_range(0, keys)));
  return hiding_bias(heaviside(reshape(as_float(lengths), {-1, 1, 1, 1}) - positions), hidden);
}

// What the masks of com.microsoft's Attention and MultiHeadAttention add to the scores.
Term microsoft_bias(Vjp& v, const HeadTriple& heads, size_t mask, size_t added, int64_t past) {
  const int64_t queries = heads[0].length(), keys = heads[1].length();
  const float hidden = v.node.real("mask_filter_value", -10000);
  Term bias = v.input(added);
  if (v.node.input(mask)) {
    const Shape& shape = v.shape(mask);
    bias = bias + (shape.size() == 1 ? length_bias(v.input(mask), keys, hidden)
                                     : reshape(hiding_bias(v.input(mask), hidden), {shape[0], 1, -1, shape.back()}));
  }
  if (!v.node.integer("unidirectional", 0) || queries == 1) return bias;
  if (past + queries != keys) throw UnsupportedError("a causal mask on other keys than the queries'");
  return bias + heads[0].term.constant(causal_bias(queries, keys, past));
}

void vjp_multi_head_attention(Vjp& v) {
  constexpr size_t kBias = 3, kMask = 4, kAdded = 5, kKeyCache = 6, kPastLength = 8, kScores = 3;
  if (!v.node.input(2) || v.node.input(kPastLength) || v.gradient(kScores) || !is_plain_mask(v, kMask))
    throw UnsupportedError("packed inputs or a shared buffer");
  HeadTriple heads;
  for (int64_t index = 0, start = 0; index < 3; ++index) {
    Term x = v.input(index);
    if (v.node.input(kBias) && v.rank(index) == 3) {
      x = x + slice(v.input(kBias), 0, start, v.shape(index)[2]);
      start += v.shape(index)[2];
    }
    heads[index] = to_heads(x, v.shape(index), v.node.integer("num_heads", 0));
    if (index > 0) heads[index] = after_cache(v, kKeyCache + index - 1, cache_length(v, kKeyCache), heads[index]);
  }
  add_head_gradients(
      v, heads,
      attention_gradients(v, heads, microsoft_bias(v, heads, kMask, kAdded, cache_length(v, kKeyCache)), kAdded),
      kKeyCache);
}

// It projects its input to queries, keys and values first.
void vjp_projecting_attention(Vjp& v) {
  constexpr size_t kMask = 3, kCache = 4, kAdded = 5;
  if (v.node.input(kCache) || v.gradient(1) || v.node.integer("do_rotary", 0) || !is_plain_mask(v, kMask))
    throw UnsupportedError("a cache or rotary embedding");
  const Shape sizes = v.node.integers("qkv_hidden_sizes", Shape(3, v.shape(1)[1] / 3));
  const auto shape_of_part = [&](size_t index) { return Shape{v.shape()[0], v.shape()[1], sizes[index]}; };
  const Term all = emit("MatMul", {v.input(), v.input(1)}) + v.input(2);
  HeadTriple heads;
  for (int64_t index = 0, start = 0; index < 3; start += sizes[index++])
    heads[index] = to_heads(slice(all, 2, start, sizes[index]), shape_of_part(index), v.node.integer("num_heads", 0));
  std::vector<Term> parts;
  for (const Term gradient : attention_gradients(v, heads, microsoft_bias(v, heads, kMask, kAdded, 0), kAdded))
    parts.push_back(from_heads(gradient, shape_of_part(parts.size())));
  v.add(0, times_matrix(concat(parts, 2), v.input(1), true, v.shape()));
}

void vjp_group_query_attention(Vjp& v) {
  constexpr size_t kKeyCache = 3, kLastPositions = 5, kTotalLength = 6, kCosines = 7, kSines = 8, kPositions = 9,
                   kBias = 10;
  const Shape last_positions = to_integers(v.known(kLastPositions));
  const int64_t length = v.shape()[1];
  const bool is_prompt = length == to_integer(v.known(kTotalLength));
  const bool is_ragged = std::ranges::min(last_positions) != std::ranges::max(last_positions);
  const int64_t past = is_prompt ? 0 : last_positions[0] + 1 - length, keys = past + length;
  const auto later_inputs = std::span(v.node.inputs()).subspan(std::min(kBias + 1, v.node.inputs().size()));
  if ((is_ragged && !is_prompt) || v.node.integer("smooth_softmax", 0) == 1 || v.gradient(3) || v.wants(kBias) ||
      !v.node.integer("causal", 1) || v.node.integer("sliding_window_cache", 0) ||
      std::ranges::any_of(later_inputs, [](const Value* input) { return input; }) ||
      (past > 0 && !is_float(v.node.input(kKeyCache)->dtype()))) {
    throw UnsupportedError(
        "sinks, norms, no causal mask, or caches that are quantized, windowed or of several lengths");
  }
  const auto rotated_by = [&](Term x, float direction) {
    if (!x || !v.node.integer("do_rotary", 0)) return x;
    const int64_t first = v.node.input(kPositions) && is_prompt ? to_integers(v.known(kPositions)).at(0) : past;
    const Term positions = v.node.input(kPositions) && !is_prompt
                               ? v.input(kPositions)
                               : reshape(x.integers(axis_range(first, first + length)), {1, -1});
    return emit(
        "RotaryEmbedding", {x, v.input(kCosines), v.input(kSines) * direction, positions},
        {{"interleaved", v.node.integer("rotary_interleaved", 0)}, {"rotary_embedding_dim", 2 * v.shape(kCosines)[1]}});
  };

  // Without keys, the first input holds the heads of all three.
  const Shape counts = {v.node.integer("num_heads", 0), v.node.integer("kv_num_heads", 0),
                        v.node.integer("kv_num_heads", 0)};
  const Heads packed = v.node.input(1) ? Heads() : to_heads(v.input(), v.shape(), counts[0] + 2 * counts[1]);
  HeadTriple heads;
  for (int64_t index = 0, start = 0; index < 3; start += counts[index++]) {
    Heads& part = heads[index] = packed.term ? packed : to_heads(v.input(index), v.shape(index), counts[index]);
    if (packed.term) part.term = slice(packed.term, 1, start, part.shape[1] = counts[index]);
    if (index < 2) part.term = rotated_by(part.term, 1);
    if (index > 0) part = after_cache(v, kKeyCache + index - 1, past, part);
  }
  const Term query = heads[0].term;
  Term bias = query.constant(causal_bias(length, keys, past, v.node.integer("local_window_size", -1)));
  if (std::ranges::min(last_positions) + 1 < keys)
    bias = bias + length_bias(as_float(query.integers(last_positions)) + 1, keys, -INFINITY);
  if (v.node.input(kBias)) bias = bias + slice(v.input(kBias), 3, 0, keys);

  const std::array<Term, 3> gradients = attention_gradients(v, heads, bias, {});
  std::vector<Term> parts;
  for (size_t index = 0; index < 3; ++index) {
    Term gradient = gradients[index] ? gradients[index] : query.zeros(heads[index].shape);
    if (index > 0) gradient = split_off_cache(v, kKeyCache + index - 1, past, heads[index], gradient);
    parts.push_back(index < 2 ? rotated_by(gradient, -1) : gradient);
    if (!packed.term && v.wants(index)) v.add(index, from_heads(parts.back(), v.shape(index)));
  }
  if (packed.term) v.add(0, from_heads(concat(parts, 1), v.shape()));
}

// The transpose of a rotation turns the other way.
template <size_t kSines>
void vjp_rotary_embedding(Vjp& v) {
  std::vector<Term> inputs = {v.gradient()};
  for (size_t index = 1; index < v.node.inputs().size(); ++index)
    inputs.push_back(index == kSines ? -v.input(index) : v.input(index));
  const Term result = emit("RotaryEmbedding", inputs, v.node.attributes);
  result.value->producer()->domain = v.node.domain;
  v.add(0, result);
}

constexpr Rule kAttentionRules[] = {
    {"Attention", vjp_attention, kReadsInputs},
    {"RotaryEmbedding", vjp_rotary_embedding<2>, 0, kAllButFirst},
    {"Attention", vjp_projecting_attention, kReadsInputs, input_bits({1, 2}), kMicrosoftDomain},
    {"MultiHeadAttention", vjp_multi_head_attention, kReadsInputs, input_bits({3}), kMicrosoftDomain},
    {"GroupQueryAttention", vjp_group_query_attention, kReadsInputs, input_bits({7, 8}), kMicrosoftDomain},
    {"RotaryEmbedding", vjp_rotary_embedding<3>, 0, kAllButFirst, kMicrosoftDomain},
};

}  // namespace

RuleRows attention_rules() { return kAttentionRules; }

}  // namespace mpconvert
