#include "core/buffer.h"

#include <cstdlib>

#include "core/error.h"

namespace mpconvert {

std::shared_ptr<void> allocate_buffer(size_t bytes) {
  constexpr size_t kAlignment = 64;
  void* memory = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  if (!memory) throw SystemError("out of memory: could not allocate ", byte_count(bytes));
  return {memory, std::free};
}

}  // namespace mpconvert
