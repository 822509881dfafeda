#include "core/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "core/error.h"

namespace mpconvert {
namespace {

constexpr size_t kAlignment = 64;
// From this size on, malloc would hand the pages back to the system, and each reuse would fault them in again.
constexpr size_t kLarge = 64 << 10;
#ifdef __SANITIZE_ADDRESS__
constexpr bool kReuse = false;
#else
constexpr bool kReuse = true;
#endif

[[noreturn]] void out_of_memory(size_t bytes) {
  throw SystemError("out of memory: could not allocate ", byte_count(bytes));
}

struct Block {
  void* memory;
  size_t bytes;
  std::thread::id freed_by;
};

// Asking for all pages at once saves a fault on each. The largest blocks are left to the threads that fill them.
// Huge pages are not asked for: in virtual machines, they can take three times as long to clear.
Block map_block(size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS;
#ifdef MAP_POPULATE
  if (bytes <= 32 << 20) flags |= MAP_POPULATE;
#endif
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) out_of_memory(bytes);
  return {memory, bytes};
}

class Spares {
 public:
  Spares() { blocks_.reserve(kMostBlocks + 1); }

  // Prefers the block that this thread freed last, which its CPU's cache may still hold.
  Block take(size_t bytes) {
    const std::thread::id self = std::this_thread::get_id();
    const auto fits = [&](const Block& block) { return block.bytes >= bytes && block.bytes <= bytes + bytes / 4; };
    std::unique_lock lock(mutex_);
    auto found = std::find_if(blocks_.rbegin(), blocks_.rend(),
                              [&](const Block& block) { return block.freed_by == self && fits(block); });
    if (found == blocks_.rend()) found = std::find_if(blocks_.rbegin(), blocks_.rend(), fits);
    if (found == blocks_.rend()) {
      if (keepers_ > 0) shrink_to(std::max(limit_, bytes_ - std::min(bytes, bytes_)), blocks_.size());
      lock.unlock();
      return map_block(bytes);
    }
    const Block block = *found;
    blocks_.erase(std::next(found).base());
    bytes_ -= block.bytes;
    return block;
  }

  void give_back(void* memory, size_t bytes) {
    const std::lock_guard lock(mutex_);
    blocks_.insert(bytes > limit_ ? blocks_.begin() : blocks_.end(), {memory, bytes, std::this_thread::get_id()});
    bytes_ += bytes;
    trim();
  }

  void set_limit(size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    trim();
  }

  void add_keepers(int count) {
    const std::lock_guard lock(mutex_);
    keepers_ += count;
    trim();
  }

 private:
  static constexpr size_t kMostBlocks = 256;

  void trim() {
    if (keepers_ == 0) shrink_to(limit_, kMostBlocks);
  }

  void shrink_to(size_t bytes, size_t count) {
    while (bytes_ > bytes || blocks_.size() > count) {
      munmap(blocks_.front().memory, blocks_.front().bytes);
      bytes_ -= blocks_.front().bytes;
      blocks_.erase(blocks_.begin());
    }
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;  // oldest first
  size_t bytes_ = 0, limit_ = 192'000'000;
  int keepers_ = 0;
};

// Never destroyed, as tensors in other static objects may be freed later.
Spares& spares() {
  static auto* instance = new Spares;
  return *instance;
}

}  // namespace

std::shared_ptr<void> allocate_buffer(size_t bytes) {
  if (kReuse && bytes >= kLarge) {
    static const auto page = static_cast<size_t>(getpagesize());
    const Block block = spares().take((bytes + page - 1) / page * page);
    return {block.memory, [size = block.bytes](void* memory) { spares().give_back(memory, size); }};
  }
  // Several times quicker than aligned_alloc.
  char* memory = static_cast<char*>(std::malloc(bytes + kAlignment));
  if (!memory) out_of_memory(bytes);
  return {memory + -reinterpret_cast<uintptr_t>(memory) % kAlignment, [memory](void*) { std::free(memory); }};
}

void set_spare_buffer_limit(size_t bytes) { spares().set_limit(bytes); }

KeepSpareBuffers::KeepSpareBuffers() { spares().add_keepers(1); }
KeepSpareBuffers::~KeepSpareBuffers() { spares().add_keepers(-1); }

}  // namespace mpconvert
