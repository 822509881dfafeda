#include "validation/metrics/tokens.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/cast.h"
#include "core/parallel.h"
#include "core/text.h"
#include "kernels/vector_math.h"

namespace mpconvert {
namespace {

// A ruined model's rise, e^30, is still a number in JSON.
constexpr double kMostLoss = 30;

// The best class at each step of each sequence. Some models put time first: [steps, batch, classes].
std::vector<std::vector<int64_t>> best_paths(const Tensor& scores) {
  const bool is_time_first = scores.rank() == 3 && scores.dim(1) == 1;
  const int64_t classes = scores.dim(-1), rows = scores.size() / classes, steps = is_time_first ? rows : scores.dim(-2);
  std::vector<std::vector<int64_t>> paths(rows / steps);
  for (int64_t row = 0; row < rows; ++row) {
    const auto values = scores.values<float>().subspan(row * classes, classes);
    paths[row / steps].push_back(std::ranges::max_element(values) - values.begin());
  }
  return paths;
}

int64_t most_frequent(const std::vector<int64_t>& path) {
  std::map<int64_t, int64_t> counts;
  for (const int64_t token : path) ++counts[token];
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

// Without a vocabulary each token counts as a word.
std::vector<std::string> ctc_words(const std::vector<int64_t>& path, int64_t blank,
                                   const std::vector<std::string>& tokens) {
  constexpr std::string_view kWordStart = "\u2581";  // SentencePiece's
  std::string text;
  for (size_t step = 0; step < path.size(); ++step) {
    if (path[step] == blank || (step > 0 && path[step] == path[step - 1])) continue;
    const std::string token = path[step] < std::ssize(tokens) ? tokens[path[step]] : cat(' ', path[step]);
    text += token == "|" ? " " : token.starts_with(kWordStart) ? ' ' + token.substr(kWordStart.size()) : token;
  }
  return split_words(text);
}

std::vector<std::string> id_words(const Tensor& ids) {
  std::vector<std::string> words;
  for (const int64_t id : ids.values<int64_t>()) words.push_back(cat(id));
  return words;
}

}  // namespace

std::vector<int64_t> token_input(const OutputPair& pair, const std::string& name) {
  const auto input = pair.integer_inputs.find(name);
  const Shape& shape = pair.expected.shape();
  if (input == pair.integer_inputs.end() || shape.size() != 3 || input->second.shape() != Shape{shape[0], shape[1]})
    return {};
  return to_integers(input->second);
}

Tally tally_likelihood_loss(const OutputPair& pair) {
  const std::vector<int64_t> ids = token_input(pair, pair.role.continues.empty() ? "input_ids" : pair.role.continues),
                             mask = token_input(pair, "attention_mask");
  if (ids.empty() || pair.expected.dtype() != DType::fp32 || pair.expected.shape() != pair.actual.shape()) return {};
  const int64_t length = pair.expected.dim(1), classes = pair.expected.dim(2);
  std::vector<std::optional<double>> losses(ids.size());
  parallel_for(std::ssize(ids) - 1, 8, [&](int64_t begin, int64_t end) {
    std::vector<float> logarithms(classes);
    const auto likelihood = [&](const Tensor& logits, int64_t row) {
      softmax_row(logits.data<float>() + row * classes, logarithms.data(), classes, true);
      return logarithms[ids[row + 1]];
    };
    for (int64_t row = begin; row < end; ++row) {
      const bool is_padding = !mask.empty() && (mask[row] == 0 || mask[row + 1] == 0);
      if ((row + 1) % length == 0 || is_padding || ids[row + 1] < 0 || ids[row + 1] >= classes) continue;
      const double expected = likelihood(pair.expected, row), loss = expected - likelihood(pair.actual, row);
      if (std::isfinite(expected)) losses[row] = std::isfinite(loss) ? loss : kMostLoss;
    }
  });
  Tally tally;
  for (const std::optional<double>& loss : losses) {
    if (loss) tally.add(*loss);
  }
  return tally;
}

std::optional<Measured> measure_perplexity_rise(const Metric& metric, const OutputSamples& output,
                                                const OutputResult& result) {
  std::optional<Measured> rise = mean_of_tallies(metric, output, result);
  const auto as_percent = [](double loss) { return 100 * std::expm1(std::min(loss, kMostLoss)); };
  if (!rise) return rise;
  rise->value = as_percent(rise->value);
  if (rise->interval) rise->interval = {as_percent(rise->interval->low), as_percent(rise->interval->high)};
  return rise;
}

Tally tally_edits(const OutputPair& pair) {
  if (pair.role.kind == OutputRole::Kind::identifiers)
    return count_edits(id_words(pair.expected), id_words(pair.actual));
  Tally tally;
  if (pair.expected.rank() != 3 || pair.expected.size() == 0 || pair.expected.shape() != pair.actual.shape())
    return tally;
  const CtcVocabulary unknown, &vocabulary = pair.role.ctc ? *pair.role.ctc : unknown;
  const auto expected = best_paths(pair.expected), actual = best_paths(pair.actual);
  for (size_t row = 0; row < expected.size(); ++row) {
    const int64_t blank = vocabulary.blank >= 0 ? vocabulary.blank : most_frequent(expected[row]);
    const Tally text = count_edits(ctc_words(expected[row], blank, vocabulary.tokens),
                                   ctc_words(actual[row], blank, vocabulary.tokens));
    tally.add(text.total, text.count);
  }
  return tally;
}

std::optional<Measured> pooled_edit_rate(const std::vector<Tally>& texts) {
  const std::optional<double> rate = pooled_mean(texts);
  if (!rate) return std::nullopt;
  std::optional<Interval> interval = *rate > 0 ? mean_interval(texts) : fraction_interval(texts);
  if (interval) interval->low = std::max(interval->low, 0.0);
  return Measured{*rate, interval, count_answers(texts)};
}

std::optional<Measured> measure_edit_rate(const Metric& metric, const OutputSamples& output, const OutputResult&) {
  return pooled_edit_rate(output.tallies(metric));
}

Tally count_edits(const std::vector<std::string>& expected, const std::vector<std::string>& actual) {
  std::vector<size_t> row(actual.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::string& word : expected) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      diagonal = std::exchange(row[j], std::min({diagonal + (word != actual[j - 1]), row[j] + 1, row[j - 1] + 1}));
    }
  }
  return {static_cast<double>(row.back()), static_cast<double>(expected.size())};
}

std::vector<std::string> split_words(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  std::vector<std::string> words;
  for (size_t start = 0, end = 0; (start = text.find_first_not_of(kSpace, end)) != std::string_view::npos;) {
    end = text.find_first_of(kSpace, start);
    words.emplace_back(text.substr(start, end - start));
  }
  return words;
}

}  // namespace mpconvert
