// TfIdfVectorizer, on integers.
#include <algorithm>
#include <map>

#include "kernels/arguments.h"

namespace mpconvert {
namespace {

using Gram = std::vector<int64_t>;
enum class Weighting : uint8_t { tf, idf, tfidf };

// Each n-gram of the pool, and its position there.
std::map<Gram, size_t> read_pool(Setup& setup, size_t expected) {
  if (setup.has("pool_strings")) throw UnsupportedError("pool_strings");
  const std::vector<int64_t> pool = setup.integers("pool_int64s");
  std::vector<int64_t> starts = setup.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (starts[0] < 0 || !std::is_sorted(starts.begin(), starts.end()))
    throw InputError("ngram_counts does not fit the pool");
  std::map<Gram, size_t> grams;
  size_t count = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    for (int64_t at = starts[n - 1]; at + n <= starts[n]; at += n)
      grams.emplace(Gram(&pool[at], &pool[at] + n), count++);
  }
  if (count != expected) throw InputError("ngram_indexes must hold ", counted(count, "number"));
  return grams;
}

Kernel tf_idf_vectorizer(Setup& setup) {
  const std::vector<int64_t> columns = setup.integers("ngram_indexes");
  const std::vector<float> weights = setup.reals("weights", std::vector<float>(columns.size(), 1));
  if (columns.empty() || weights.size() != columns.size() || *std::min_element(columns.begin(), columns.end()) < 0) {
    throw InputError("ngram_indexes must hold a position for each weight");
  }
  return [=, grams = read_pool(setup, columns.size()),
          width = checked_extent(*std::max_element(columns.begin(), columns.end()), "n-gram index") + 1,
          weighting = static_cast<Weighting>(setup.choice("mode", {"TF", "IDF", "TFIDF"})),
          shortest = positive_attribute(setup, "min_gram_length"),
          longest = positive_attribute(setup, "max_gram_length"),
          most_skipped = setup.integer("max_skip_count")](Call& call) {
    const Tensor& x = call.input(0);
    if (x.rank() != 1) require_rank(x, 2, "the input");
    const std::vector<int64_t> tokens = to_integers(x);
    const int64_t length = x.dim(-1);
    Tensor y = Tensor::zeros(DType::fp32, x.rank() == 1 ? Shape{width} : Shape{x.dim(0), width});
    for (int64_t start = 0; start < x.size(); ++start) {
      const int64_t row = start / length, end = (row + 1) * length;
      for (int64_t skipped = 0; skipped <= std::min(most_skipped, length); ++skipped) {
        Gram gram;
        for (int64_t at = start; at < end && std::ssize(gram) < longest; at += skipped + 1) {
          gram.push_back(tokens[at]);
          const auto found = grams.find(gram);
          if (found == grams.end() || std::ssize(gram) < shortest || (gram.size() == 1 && skipped > 0)) continue;
          float& value = y.mutable_data<float>()[row * width + columns[found->second]];
          value = (weighting == Weighting::idf ? 0 : value) + (weighting == Weighting::tf ? 1 : weights[found->second]);
        }
      }
    }
    call.set(0, std::move(y));
  };
}

constexpr Operator kNgramRows[] = {{"TfIdfVectorizer", tf_idf_vectorizer}};

}  // namespace

OperatorRows ngram_operators() { return kNgramRows; }

}  // namespace mpconvert
