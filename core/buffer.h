#pragma once

#include <cstddef>
#include <memory>

namespace mpconvert {

// Uninitialized memory for a tensor, aligned to 64 bytes and never null.
std::shared_ptr<void> allocate_buffer(size_t bytes);

// Large buffers are kept for reuse when they are freed, up to this many bytes in all.
void set_spare_buffer_limit(size_t bytes);

}  // namespace mpconvert
