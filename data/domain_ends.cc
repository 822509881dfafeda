#include "data/domain_ends.h"

#include <algorithm>

#include "core/random.h"
#include "core/text.h"
#include "data/dataset_views.h"

namespace mpconvert {
namespace {

// From so many samples on, the search may keep half of them in reserve.
constexpr size_t kLeastInHalf = 8;

// Samples that may be joined, in a seeded order. They are dealt out in turn.
class SourcePool {
 public:
  void add(size_t index) {
    indices_.push_back(index);
    std::swap(indices_.back(), indices_[random_.below(indices_.size())]);
  }
  std::vector<size_t> deal(size_t count) {
    std::vector<size_t> dealt;
    while (dealt.size() < count) dealt.push_back(indices_[next_++ % indices_.size()]);
    return dealt;
  }

 private:
  Random random_{0};
  std::vector<size_t> indices_;
  size_t next_ = 0;
};

// For each preparation of pictures, a pool for each half.
std::vector<SourcePool> make_pools(const Dataset& own) {
  const Halves halves(own);
  std::map<std::pair<size_t, bool>, SourcePool> by_kind;
  for (size_t index = 0; index < own.size(); ++index) {
    const bool is_second = halves.count >= kLeastInHalf && std::ranges::binary_search(halves.second, index);
    by_kind[{own.preparation(index), is_second}].add(index);
  }
  std::vector<SourcePool> pools;
  for (auto& [kind, pool] : by_kind) pools.push_back(std::move(pool));
  return pools;
}

class WithEnds : public DatasetView {
 public:
  WithEnds(DatasetPtr own, std::shared_ptr<const DomainEnds> ends)
      : DatasetView(std::move(own)), ends_(std::move(ends)) {
    for (size_t index = 0; index < inner_->size(); ++index) stretches_.push_back({.sources = {index}});
    std::vector<SourcePool> pools = make_pools(*inner_);
    for (const DomainEnd& end : ends_->ends) {
      const size_t needed = sources_needed(ends_->axes, end.sizes);
      const auto [axis, size] = *end.sizes.begin();
      // The pieces of a batch together hold what it held.
      const size_t pieces = end.is_batch ? (ends_->axes[axis].smallest + size - 1) / size : 1;
      const size_t count = std::min(end.count, pieces * ((inner_->size() + needed - 1) / needed));
      for (size_t at = 0; at < count; ++at) {
        const size_t piece = at % pieces;
        stretches_.push_back(
            {&end, piece > 0 ? stretches_.back().sources : pools[at / pieces % pools.size()].deal(needed), piece});
      }
    }
  }

  size_t size() const override { return stretches_.size(); }
  const Stretch* stretch(size_t index) const override { return &stretches_.at(index); }

  Feed load(size_t index) const override {
    if (is_own(index)) return inner_->load(index);
    std::vector<Feed> sources;
    for (const size_t source : stretches_[index].sources) sources.push_back(inner_->load(source));
    return stretch_sample(ends_->axes, sources, stretches_[index].end->sizes, stretches_[index].piece);
  }
  std::string name(size_t index) const override {
    return DatasetView::name(index) + (is_own(index) ? "" : cat(", stretched to ", stretches_[index].end->name));
  }
  std::vector<int64_t> labels(size_t index) const override {
    return is_own(index) ? inner_->labels(index) : std::vector<int64_t>{};
  }
  std::vector<RowOrigin> origins(size_t index) const override {
    return is_own(index) ? inner_->origins(index) : std::vector<RowOrigin>{};
  }
  StreamStep step(size_t index) const override { return is_own(index) ? inner_->step(index) : StreamStep{}; }

 private:
  bool is_own(size_t index) const { return !stretches_.at(index).end; }
  size_t inner_index(size_t index) const override { return stretches_.at(index).sources[0]; }

  std::shared_ptr<const DomainEnds> ends_;
  std::vector<Stretch> stretches_;
};

}  // namespace

DatasetPtr with_ends(DatasetPtr own, std::shared_ptr<const DomainEnds> ends) {
  return own && ends ? std::make_shared<WithEnds>(std::move(own), std::move(ends)) : own;
}

const DomainEnd* end_of(const Dataset& samples, size_t index) {
  const Stretch* stretch = samples.stretch(index);
  return stretch ? stretch->end : nullptr;
}

size_t own_count(const Dataset& samples) {
  size_t count = samples.size();
  while (count > 0 && end_of(samples, count - 1)) --count;
  return count;
}

void for_each_by_size(const Dataset& samples, const std::vector<size_t>& indices,
                      FunctionRef<void(size_t count, FunctionRef<void(size_t)>)> spread,
                      FunctionRef<void(size_t)> body) {
  constexpr double kMuchLarger = 2;
  std::vector<size_t> usual, large;
  for (size_t position = 0; position < indices.size(); ++position) {
    const DomainEnd* end = end_of(samples, indices[position]);
    (end && end->growth > kMuchLarger ? large : usual).push_back(position);
  }
  if (!usual.empty()) spread(usual.size(), [&](size_t at) { body(usual[at]); });
  for (const size_t position : large) body(position);
}

Halves::Halves(const Dataset& samples) {
  bool is_first = false;
  bool has_several_queries = false;
  for (size_t index = 1, own = own_count(samples); index < own && !has_several_queries; ++index)
    has_several_queries = query_of(samples, index) != query_of(samples, 0);
  std::map<uint64_t, bool> sides;  // of the queries
  for (size_t index = 0; index < samples.size(); ++index) {
    if (end_of(samples, index)) {
      is_first = std::ranges::binary_search(first, samples.stretch(index)->sources[0]);
    } else if (const uint64_t query = query_of(samples, index); query != 0 && has_several_queries) {
      count += is_first = sides.emplace(query, sides.size() % 2 == 0).first->second;
    } else if (index == 0 || samples.name(index) != samples.name(index - 1)) {
      count += is_first = !is_first;
    }
    (is_first ? first : second).push_back(index);
  }
}

}  // namespace mpconvert
