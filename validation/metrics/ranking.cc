#include "validation/metrics/ranking.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/parallel.h"
#include "core/text.h"
#include "data/dataset.h"
#include "validation/metrics/tokens.h"

namespace mpconvert {
namespace {

// The gaps and errors of so many candidates on each side of the cut stand for those at it.
constexpr int64_t kAroundCut = 4;
// So many embeddings look for their neighbours, among all. That measures a recall to about half a percent.
constexpr size_t kMostSeekers = 512;

struct ScoredCandidate {
  float expected, actual;
};
using ScoredList = std::vector<ScoredCandidate>;

// What is no number comes last.
ScoredCandidate scored(float expected, float actual) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  return {std::fmax(expected, kLowest), std::fmax(actual, kLowest)};
}

// Two neighbours a gap g apart swap if their errors differ by more than g. With errors of deviation σ and a density ρ
// of candidates, that is ρσ/√π swaps across the cut. `list` is sorted that far.
double expected_swaps(const ScoredList& list, int64_t top) {
  const int64_t first = std::max<int64_t>(top - kAroundCut, 0), end = std::min(top + kAroundCut, std::ssize(list));
  const auto count = static_cast<double>(end - first);
  double sum = 0, squares = 0;
  for (int64_t at = first; at < end; ++at) {
    const double error = static_cast<double>(list[at].actual) - list[at].expected;
    sum += error, squares += error * error;
  }
  const double span = static_cast<double>(list[first].expected) - list[end - 1].expected;
  if (span <= 0) return 0;
  // The span of n gaps gives the density without bias as (n - 1) / span.
  const double density = std::max(count - 2, 1.0) / span,
               deviation = std::sqrt(std::max(squares - (sum * sum / count), 0.0) / (count - 1));
  const double by_chance = static_cast<double>(top) * (1 - (static_cast<double>(top) / std::ssize(list)));
  return std::fmin(density * deviation * std::numbers::inv_sqrtpi, by_chance);
}

// The original's ties may fall either way. The other model's fall against it, or equal scores would keep any order.
QueryRecall recall_of(ScoredList list, int64_t top) {
  std::ranges::partial_sort(list, list.begin() + std::min(top + kAroundCut, std::ssize(list)), std::greater(),
                            [](const ScoredCandidate& each) { return std::pair(each.expected, each.actual); });
  const float cut = list[top - 1].expected;
  const auto is_above = [&](const ScoredCandidate& each) { return each.expected > cut; };
  const auto is_at = [&](const ScoredCandidate& each) { return each.expected == cut; };
  const int64_t places_at_cut = top - std::count_if(list.begin(), list.begin() + top, is_above);
  const double expected_loss = expected_swaps(list, top);
  std::ranges::nth_element(list, list.begin() + top, std::greater(),
                           [](const ScoredCandidate& each) { return std::pair(each.actual, -each.expected); });
  list.resize(top);
  const int64_t kept =
      std::ranges::count_if(list, is_above) + std::min(std::ranges::count_if(list, is_at), places_at_cut);
  return {static_cast<double>(top - kept), expected_loss};
}

// Token states are averaged as Sentence Transformers do, without padding; feature maps, over their places.
std::vector<float> unit_vectors(const Tensor& tensor, const std::vector<int64_t>& mask, int64_t width) {
  const int64_t rows = tensor.rank() > 1 ? tensor.dim(0) : 1, places = tensor.size() / rows / width;
  std::vector<float> vectors(rows * width);
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<float> vector = std::span(vectors).subspan(row * width, width);
    const float* values = tensor.data<float>() + (row * places * width);
    for (int64_t place = 0; place < places; ++place) {
      if (!mask.empty() && mask[(row * places) + place] == 0) continue;
      for (int64_t at = 0; at < width; ++at)
        vector[at] += values[tensor.rank() > 3 ? (at * places) + place : (place * width) + at];
    }
    const double norm = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
    for (float& value : vector) value = norm > 0 ? static_cast<float>(value / norm) : 0;
  }
  return vectors;
}

// Separate sums let the compiler use SIMD.
float dot_product(const float* left, const float* right, int64_t count) {
  constexpr int64_t kLanes = 8;
  std::array<float, kLanes> sums{};
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += left[at + lane] * right[at + lane];
  }
  return std::inner_product(left + at, left + count, right + at, std::reduce(sums.begin(), sums.end()));
}

RankedRows all_ranked_rows(const OutputSamples& output) {
  RankedRows all;
  const auto append = [](auto& list, const auto& more) { list.insert(list.end(), more.begin(), more.end()); };
  for (const SampleErrors& sample : output.samples) {
    const RankedRows* own = sample[output.index].ranked.get();
    if (!own || (!all.expected.empty() && own->width != all.width)) continue;
    all.width = own->width;
    append(all.expected, own->expected), append(all.actual, own->actual);
    append(all.queries, own->queries), append(all.lists, own->lists);
  }
  return all;
}

std::map<uint64_t, ScoredList> lists_by_query(const RankedRows& rows) {
  std::map<uint64_t, ScoredList> lists;
  for (size_t row = 0; row < rows.queries.size(); ++row)
    lists[rows.queries[row]].push_back(scored(rows.expected[row], rows.actual[row]));
  return lists;
}

std::vector<QueryRecall> recall_of_neighbours(const RankedRows& rows, int64_t top) {
  const int64_t count = std::ssize(rows.expected) / rows.width;
  if (count - 1 <= top) return {};
  const std::vector<size_t> seekers = choose_indices(count, kMostSeekers, 0);
  std::vector<QueryRecall> recalls(seekers.size());
  parallel_for(std::ssize(seekers), 1, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      ScoredList list;
      for (int64_t other = 0; other < count; ++other) {
        const auto cosine = [&](const std::vector<float>& vectors) {
          return dot_product(&vectors[seekers[at] * rows.width], &vectors[other * rows.width], rows.width);
        };
        if (std::cmp_not_equal(other, seekers[at])) list.push_back(scored(cosine(rows.expected), cosine(rows.actual)));
      }
      recalls[at] = recall_of(std::move(list), top);
    }
  });
  return recalls;
}

}  // namespace

std::shared_ptr<const RankedRows> ranked_rows(const OutputPair& pair, const std::vector<uint64_t>& queries) {
  const OutputRole& role = pair.role;
  const Tensor &expected = pair.expected, &actual = pair.actual;
  // Samples that are made up have no queries, and their neighbours mean nothing.
  if (queries.empty() || expected.dtype() != DType::fp32 || expected.shape() != actual.shape() || expected.size() == 0)
    return nullptr;
  const int64_t rows = expected.rank() > 0 ? expected.dim(0) : 1, width = expected.size() / rows;
  const bool has_queries = std::ssize(queries) == rows && queries[0] != 0;
  auto ranked = std::make_shared<RankedRows>();
  const std::span<const float> wanted = expected.values<float>(), found = actual.values<float>();
  const bool is_one_each = width == 1 && (expected.rank() != 1 || std::ssize(queries) == rows || role.is_score);
  if (is_one_each || (width == 2 && has_queries && role.limits_recall)) {
    if (!role.limits_recall && !role.least_agreement && !role.is_score && !(has_queries && role.holds_scores()))
      return nullptr;
    // Of two classes, the second means that the passage is relevant.
    for (int64_t row = 0; row < rows; ++row) {
      ranked->expected.push_back(width == 1 ? wanted[row] : wanted[(2 * row) + 1] - wanted[2 * row]);
      ranked->actual.push_back(width == 1 ? found[row] : found[(2 * row) + 1] - found[2 * row]);
    }
    ranked->queries = has_queries ? queries : std::vector<uint64_t>(rows);
  } else if (!role.limits_recall) {
    return nullptr;
  } else if (role.holds_scores() || role.is_score) {
    const int64_t length = expected.dim(-1);
    for (int64_t first = 0; length > role.top_k && first < expected.size(); first += length) {
      ScoredList list;
      for (int64_t at = first; at < first + length; ++at) list.push_back(scored(wanted[at], found[at]));
      ranked->lists.push_back(recall_of(std::move(list), role.top_k));
    }
  } else {
    ranked->width = expected.dim(expected.rank() > 3 ? 1 : -1);
    const std::vector<int64_t> mask = token_input(pair, "attention_mask");
    ranked->expected = unit_vectors(expected, mask, ranked->width);
    ranked->actual = unit_vectors(actual, mask, ranked->width);
  }
  return ranked;
}

std::optional<Measured> measure_recall(const Metric&, const OutputSamples& output, const OutputResult&) {
  const RankedRows rows = all_ranked_rows(output);
  const int64_t top = output.role.top_k;
  std::vector<QueryRecall> recalls = rows.width > 1 ? recall_of_neighbours(rows, top) : rows.lists;
  for (auto& [query, list] : lists_by_query(rows)) {
    if (std::ssize(list) > top) recalls.push_back(recall_of(std::move(list), top));
  }
  if (recalls.empty()) return std::nullopt;
  const auto places = static_cast<double>(top);
  std::vector<Tally> kept, lost;
  Tally likely;
  for (const QueryRecall& query : recalls) {
    kept.push_back({places - query.lost, places});
    lost.push_back({query.lost, places});
    likely.add(places - query.expected_loss, places);
  }
  return Measured{.value = pooled_mean(kept).value_or(0),
                  .interval = fraction_interval(kept),
                  .answers = count_answers(lost),
                  .estimate = likely.total / likely.count,
                  .detail = rows.width > 1 ? cat("of the ", top, " nearest neighbours")
                                           : cat("of the best ", top, " in ", recalls.size(),
                                                 recalls.size() == 1 ? " query" : " queries")};
}

std::vector<Tally> order_agreement(const OutputSamples& output) {
  const OutputRole& role = output.role;
  if (!role.least_agreement || (role.is_stated && !role.is_score)) return {};
  const RankedRows rows = all_ranked_rows(output);
  std::vector<Tally> kept;
  for (auto& [query, list] : lists_by_query(rows)) {
    if (query != 0 && list.size() > 1) kept.push_back({1 - recall_of(std::move(list), 1).lost, 1});
  }
  if (!kept.empty() || rows.queries.empty()) return kept;
  // Signs show nothing if a constant would meet the limit.
  const float threshold = role.kind == OutputRole::Kind::probabilities ? 0.5F : 0;
  const double above =
      static_cast<double>(std::ranges::count_if(rows.expected, [&](float score) { return score > threshold; })) /
      static_cast<double>(rows.expected.size());
  if (!role.is_score && std::max(above, 1 - above) < *role.least_agreement) return {};
  for (size_t row = 1; row < rows.expected.size(); ++row) {
    const double wanted = rows.expected[row] - rows.expected[row - 1], found = rows.actual[row] - rows.actual[row - 1];
    if (wanted != 0) kept.push_back({wanted * found > 0 ? 1.0 : 0.0, 1});
  }
  return kept;
}

}  // namespace mpconvert
