#include "runtime/run_settings.h"

#include "kernels/cache.h"

namespace mpconvert {

void set_cache_limit(size_t bytes) { set_total_cache_limit(bytes); }
size_t cache_limit() { return total_cache_limit(); }

}  // namespace mpconvert
