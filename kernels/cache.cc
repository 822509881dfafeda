#include "kernels/cache.h"

#include <algorithm>
#include <atomic>

#include "core/buffer.h"

namespace mpconvert {
namespace {

constexpr size_t weight_share(size_t limit) { return limit / 16 * 13; }
constexpr size_t primitive_share(size_t limit) { return limit / 8; }

std::atomic<size_t> total_limit = 768'000'000;

// Spare buffers may use the room that weights leave.
void size_spare_buffers() {
  const size_t limit = total_limit;
  set_spare_buffer_limit(
      std::min(limit / 4, limit - primitive_share(limit) - std::min(weight_share(limit), weight_cache().bytes())));
}

}  // namespace

std::shared_ptr<const void> BoundedCache::get(uint64_t key, FunctionRef<Item()> make) {
  std::unique_lock lock(mutex_);
  if (const auto found = index_.find(key); found != index_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    entries_.front().used_at = ++clock_;
    return entries_.front().item.object;
  }
  // Threads that start samples together would each pack every weight, and hold both copies.
  if (const auto found = being_made_.find(key); found != being_made_.end()) {
    const std::shared_future<Item> pending = found->second;
    lock.unlock();
    return pending.get().object;
  }
  std::packaged_task<Item()> task(make);
  const std::shared_future<Item> made = being_made_[key] = task.get_future().share();
  lock.unlock();
  task();
  lock.lock();
  being_made_.erase(key);
  const Item& item = made.get();
  if (item.bytes <= limit_) admit(key, item);
  return item.object;
}

void BoundedCache::admit(uint64_t key, const Item& item) {
  // Threads that run samples side by side miss the same key in quick succession, which says nothing about the others.
  constexpr uint64_t kSameTurn = 64;
  constexpr size_t kMostMissesKept = 1 << 16;
  ++clock_;
  if (const auto missed = missed_at_.find(key); missed != missed_at_.end()) {
    if (clock_ - missed->second < std::min<uint64_t>(kSameTurn, entries_.size())) return;
    while (bytes_ + item.bytes > limit_ && entries_.back().used_at < missed->second) evict_oldest();
    missed_at_.erase(missed);
  }
  if (bytes_ + item.bytes > limit_) {
    if (missed_at_.size() >= kMostMissesKept) missed_at_.clear();
    missed_at_[key] = clock_;
    return;
  }
  entries_.push_front({key, clock_, item});
  index_[key] = entries_.begin();
  bytes_ += item.bytes;
}

void BoundedCache::evict_oldest() {
  bytes_ -= entries_.back().item.bytes;
  index_.erase(entries_.back().key);
  entries_.pop_back();
}

void BoundedCache::set_limit(size_t limit) {
  const std::lock_guard lock(mutex_);
  limit_ = limit;
  while (bytes_ > limit_) evict_oldest();
}

size_t BoundedCache::bytes() const {
  const std::lock_guard lock(mutex_);
  return bytes_;
}

// The caches are never destroyed: freeing them would only delay the exit.
BoundedCache& weight_cache() {
  static auto* cache = new BoundedCache(weight_share(total_limit));
  return *cache;
}

BoundedCache& primitive_cache() {
  static auto* cache = new BoundedCache(primitive_share(total_limit));
  return *cache;
}

Tensor cached_tensor(uint64_t key, FunctionRef<Tensor()> make) {
  constexpr size_t kBookkeeping = 256;
  bool missed = false;
  const auto object = weight_cache().get(key, [&]() -> BoundedCache::Item {
    missed = true;
    const auto tensor = std::make_shared<const Tensor>(make());
    return {tensor, tensor->byte_size() + kBookkeeping};
  });
  if (missed) size_spare_buffers();
  return *static_cast<const Tensor*>(object.get());
}

size_t total_cache_limit() { return total_limit; }

void set_total_cache_limit(size_t bytes) {
  total_limit = bytes;
  weight_cache().set_limit(weight_share(bytes));
  primitive_cache().set_limit(primitive_share(bytes));
  size_spare_buffers();
}

}  // namespace mpconvert
