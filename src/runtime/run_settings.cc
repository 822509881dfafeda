#include "runtime/run_settings.h"

#include <atomic>

#include "kernels/cache.h"

namespace mpconvert {
namespace {

std::atomic<size_t> limit = kDefaultCacheLimit;

}  // namespace

void set_cache_limit(size_t bytes) {
  limit = bytes;
  divide_cache_limit(bytes);
}

size_t cache_limit() { return limit; }

}  // namespace mpconvert
