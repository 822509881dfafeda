#include "data/dataset_views.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "core/error.h"
#include "core/log.h"
#include "core/random.h"

namespace mpconvert {
namespace {

class Subset : public DatasetView {
 public:
  Subset(DatasetPtr inner, std::vector<size_t> indices) : DatasetView(std::move(inner)), indices_(std::move(indices)) {}
  size_t size() const override { return indices_.size(); }

 private:
  size_t inner_index(size_t index) const override { return indices_.at(index); }

  std::vector<size_t> indices_;
};

// Keeps the first samples that fit, and never evicts: on repeated passes, evicting would miss every time.
class Cached : public DatasetView {
 public:
  Cached(DatasetPtr inner, size_t byte_limit) : DatasetView(std::move(inner)), room_(byte_limit) {}

  Feed load(size_t index) const override {
    std::unique_lock lock(mutex_);
    if (const auto found = kept_.find(index); found != kept_.end()) return found->second;
    lock.unlock();
    Feed feed = inner_->load(index);
    lock.lock();
    if (byte_size_of(feed) <= room_ && kept_.emplace(index, feed).second) room_ -= byte_size_of(feed);
    return feed;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<size_t, Feed> kept_;
  mutable size_t room_;
};

// Each load() asks a background thread for the next sample. Several readers may each follow their own run of indices.
class Prefetched : public DatasetView {
 public:
  explicit Prefetched(DatasetPtr inner) : DatasetView(std::move(inner)), taken_(size()), worker_([this] { work(); }) {}
  ~Prefetched() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    worker_.join();
  }

  Feed load(size_t index) const override {
    std::unique_lock lock(mutex_);
    if (taken_.at(index)) taken_.assign(size(), false);  // another pass begins
    taken_[index] = true;
    std::erase(wanted_, index);
    if (index + 1 < size() && !taken_[index + 1]) wanted_.push_back(index + 1);
    changed_.notify_all();
    changed_.wait(lock, [&] { return loading_ != index; });
    if (auto ready = ready_.extract(index)) return std::move(ready.mapped());
    lock.unlock();
    return inner_->load(index);
  }

 private:
  void work() {
    constexpr size_t kMaxReady = 8;
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return stopping_ || !wanted_.empty(); });
      if (stopping_) return;
      const size_t index = wanted_.front();
      wanted_.pop_front();
      loading_ = index;
      lock.unlock();
      std::optional<Feed> feed;
      try {
        feed = inner_->load(index);
      } catch (const std::exception&) {
        // The reader that wants this sample loads it again, and gets the error on its own thread.
      }
      lock.lock();
      if (ready_.size() == kMaxReady) ready_.erase(ready_.begin());
      if (feed) ready_.emplace(index, std::move(*feed));
      loading_.reset();
      changed_.notify_all();
    }
  }

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  mutable std::deque<size_t> wanted_;
  mutable std::map<size_t, Feed> ready_;
  mutable std::vector<bool> taken_;
  std::optional<size_t> loading_;
  bool stopping_ = false;
  std::thread worker_;
};

class Batched : public Dataset {
 public:
  Batched(DatasetPtr rows, size_t batch) : rows_(std::move(rows)), batch_(batch) {}
  size_t size() const override { return (rows_->size() + batch_ - 1) / batch_; }
  std::string name(size_t index) const override {
    return cat("the batch that starts with ", rows_->name(row_index(index, 0)));
  }
  std::vector<int64_t> labels(size_t index) const override { return joined(index, &Dataset::labels); }
  std::vector<RowOrigin> origins(size_t index) const override { return joined(index, &Dataset::origins); }

  Feed load(size_t index) const override {
    Feed batch;
    for (size_t row = 0; row < batch_; ++row) {
      for (const auto& [input, tensor] : rows_->load(row_index(index, row))) {
        if (tensor.rank() == 0) {
          batch.emplace(input, tensor);
          continue;
        }
        Shape shape = tensor.shape();
        shape[0] = static_cast<int64_t>(batch_);
        Tensor& whole = batch[input];
        if (row == 0) whole = Tensor(tensor.dtype(), shape);
        if (whole.shape() != shape) {
          throw InputError(printable(rows_->name(row_index(index, row))), ": input ", quote(input),
                           " has a fixed batch size, so all its samples need one shape, but ", tensor,
                           " does not fit into ", whole, "; pad them to one length");
        }
        std::memcpy(whole.mutable_bytes() + row * tensor.byte_size(), tensor.bytes(), tensor.byte_size());
      }
    }
    return batch;
  }

 private:
  size_t row_index(size_t index, size_t row) const { return (index * batch_ + row) % rows_->size(); }

  template <class T>
  std::vector<T> joined(size_t index, std::vector<T> (Dataset::*of_row)(size_t) const) const {
    std::vector<T> all;
    for (size_t row = 0; row < batch_; ++row) {
      for (T& item : (*rows_.*of_row)(row_index(index, row))) all.push_back(std::move(item));
    }
    return all;
  }

  DatasetPtr rows_;
  size_t batch_;
};

}  // namespace

size_t byte_size_of(const Feed& feed) {
  size_t bytes = 0;
  for (const auto& [name, tensor] : feed) bytes += tensor.byte_size();
  return bytes;
}

DatasetPtr subset(DatasetPtr dataset, std::vector<size_t> indices) {
  return std::make_shared<Subset>(std::move(dataset), std::move(indices));
}

std::vector<size_t> choose_indices(size_t size, size_t count, uint64_t seed) {
  // Floyd's sampling: every subset is equally likely, so no period in the data's order can bias it.
  Random random(seed);
  std::set<size_t> chosen;
  for (size_t top = size - std::min(count, size); top < size; ++top) {
    if (!chosen.insert(random.below(top + 1)).second) chosen.insert(top);
  }
  return {chosen.begin(), chosen.end()};
}

uint64_t query_of(const Dataset& samples, size_t index) {
  const std::vector<RowOrigin> origins = samples.origins(index);
  return origins.empty() ? 0 : origins[0].query;
}

std::vector<size_t> choose_whole_queries(const Dataset& samples, size_t size, size_t count, uint64_t seed) {
  if (count >= size || query_of(samples, 0) == 0) return choose_indices(size, count, seed);
  std::map<uint64_t, size_t> numbers;
  std::vector<size_t> queries, chosen;
  for (size_t index = 0; index < size; ++index)
    queries.push_back(numbers.emplace(query_of(samples, index), numbers.size()).first->second);
  const std::vector<size_t> wanted = choose_indices(numbers.size(), count * numbers.size() / size, seed);
  if (wanted.empty()) return choose_indices(size, count, seed);
  for (size_t index = 0; index < size; ++index) {
    if (std::ranges::binary_search(wanted, queries[index])) chosen.push_back(index);
  }
  return chosen;
}

DatasetPtr cached(DatasetPtr dataset, size_t byte_limit) {
  return std::make_shared<Cached>(std::move(dataset), byte_limit);
}

DatasetPtr prefetched(DatasetPtr dataset) { return std::make_shared<Prefetched>(std::move(dataset)); }

DatasetPtr batched(DatasetPtr rows, size_t batch) {
  if (rows->size() % batch != 0) {
    log_warning(cat("the model takes batches of ", batch, " and the data has ", counted(rows->size(), "row"),
                    ", so the first rows are used again to fill the last batch"));
  }
  return std::make_shared<Batched>(std::move(rows), batch);
}

}  // namespace mpconvert
