#include "data/sample_set.h"

#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/hash.h"
#include "core/parallel.h"
#include "data/fill_inputs.h"

namespace mpconvert {
namespace {

using Content = SampleSet::Content;

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()};
}

// The first 64 bits of a SHA-256.
uint64_t hash_row(const Feed& feed, size_t row, size_t rows) {
  Sha256 hash;
  for (const auto& [name, tensor] : feed) {
    const bool is_batch = tensor.rank() > 0 && std::cmp_equal(tensor.dim(0), rows);
    const size_t length = tensor.byte_size() / (is_batch ? rows : 1);
    hash.update(cat(length, ':'));
    hash.update(bytes_of(tensor).substr(is_batch ? row * length : 0, length));
  }
  return std::stoull(hash.finish().substr(0, 16), nullptr, 16);
}

Content content_of(const Feed& feed, const std::vector<ModelInput>& inputs) {
  bool has_data = false, has_nonzero = false;
  for (const auto& [name, tensor] : feed) {
    if (is_float(tensor.dtype()) && holds_nothing_finite(cast(tensor, DType::fp32))) return Content::not_finite;
    const ModelInput* input = find_input(inputs, name);
    if (tensor.size() <= 1 || tensor.dtype() == DType::string || !input || can_be_filled(*input)) continue;
    has_data = true;
    has_nonzero |= bytes_of(tensor).find_first_not_of('\0') != std::string_view::npos;
  }
  return has_data && !has_nonzero ? Content::zeros : Content::usable;
}

}  // namespace

bool holds_nothing_finite(const Tensor& floats) {
  const std::span<const float> elements = floats.values<float>();
  if (elements.size() <= 1) return !elements.empty() && std::isnan(elements[0]);
  return std::ranges::none_of(elements, [](float element) { return std::isfinite(element); });
}

SampleSet::SampleSet(DatasetPtr samples, const std::vector<ModelInput>& inputs)
    : samples_(std::move(samples)), members_(samples_->size()) {
  // In runs, as a compressed stack is read from its start.
  parallel_for(std::ssize(members_), 1, [&](size_t begin, size_t end) {
    for (size_t index = begin; index < end; ++index) {
      const Feed feed = samples_->load(index);
      Member& member = members_[index] = {index, content_of(feed, inputs)};
      const size_t rows = std::max<size_t>(samples_->origins(index).size(), 1);
      for (size_t row = 0; row < rows; ++row) member.rows.push_back(hash_row(feed, row, rows));
    }
  });
}

template <class Keep>
SampleSet SampleSet::filtered(Keep keep) const {
  SampleSet kept;
  kept.samples_ = samples_;
  std::ranges::copy_if(members_, std::back_inserter(kept.members_), std::ref(keep));
  return kept;
}

DatasetPtr SampleSet::dataset() const {
  std::vector<size_t> indices;
  for (const Member& member : members_) indices.push_back(member.index);
  return subset(samples_, std::move(indices));
}

ContentHashes SampleSet::hashes() const {
  ContentHashes all;
  for (const Member& member : members_) all.insert(member.rows.begin(), member.rows.end());
  return all;
}

SampleSet SampleSet::distinct() const {
  std::set<std::pair<std::vector<uint64_t>, std::vector<int64_t>>> met;
  return filtered(
      [&](const Member& member) { return met.emplace(member.rows, samples_->labels(member.index)).second; });
}

SampleSet SampleSet::holding(Content content) const {
  return filtered([&](const Member& member) { return member.content == content; });
}

SampleSet SampleSet::unseen(const ContentHashes& seen) const {
  return filtered([&](const Member& member) {
    return 2 * std::ranges::count_if(member.rows, [&](uint64_t row) { return seen.contains(row); }) <
           std::ssize(member.rows);
  });
}

std::pair<SampleSet, SampleSet> SampleSet::split(size_t count, uint64_t seed) const {
  const std::vector<size_t> chosen = choose_whole_queries(*dataset(), size(), count, seed);
  const auto is_chosen = [&](const Member& member) {
    return std::ranges::binary_search(chosen, static_cast<size_t>(&member - members_.data()));
  };
  return {filtered(is_chosen), filtered(std::not_fn(is_chosen))};
}

SampleSet SampleSet::with(const SampleSet& others) const {
  SampleSet both = *this;
  both.members_.insert(both.members_.end(), others.members_.begin(), others.members_.end());
  std::ranges::sort(both.members_, {}, &Member::index);
  return both;
}

}  // namespace mpconvert
