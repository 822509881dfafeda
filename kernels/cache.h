// What the whole process keeps between runs, shared by all interpreters.
#pragma once

#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace mpconvert {

// Bounded, and safe to use from any thread. Runs visit a model's weights in a cycle, where evicting the least recently
// used would evict each just before its turn. So a newcomer displaces only what has lain idle since it was last missed.
class BoundedCache {
 public:
  struct Item {
    std::shared_ptr<const void> object;
    size_t bytes;
  };
  explicit BoundedCache(size_t limit) : limit_(limit) {}

  // `make` runs outside the lock, and may use the cache for other keys. Threads that ask meanwhile wait for its result.
  std::shared_ptr<const void> get(uint64_t key, FunctionRef<Item()> make);
  void set_limit(size_t limit);
  size_t bytes() const;

 private:
  struct Entry {
    uint64_t key, used_at;
    Item item;
  };
  void admit(uint64_t key, const Item& item);
  void evict_oldest();

  mutable std::mutex mutex_;
  size_t limit_, bytes_ = 0;
  uint64_t clock_ = 0;
  std::list<Entry> entries_;  // most recently used first
  std::unordered_map<uint64_t, std::list<Entry>::iterator> index_;
  std::unordered_map<uint64_t, uint64_t> missed_at_;
  std::unordered_map<uint64_t, std::shared_future<Item>> being_made_;
};

BoundedCache& weight_cache();
BoundedCache& primitive_cache();
// Through weight_cache().
Tensor cached_tensor(uint64_t key, FunctionRef<Tensor()> make);

// The bound that weights, primitives and spare buffers share.
void set_total_cache_limit(size_t bytes);
size_t total_cache_limit();

}  // namespace mpconvert
