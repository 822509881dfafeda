#pragma once

#include <cstddef>
#include <memory>

namespace mpconvert {

// Uninitialized memory for a tensor, aligned to 64 bytes and never null.
std::shared_ptr<void> allocate_buffer(size_t bytes);

// Large buffers are kept for reuse when they are freed, up to this many bytes in all.
void set_spare_buffer_limit(size_t bytes);

// For a loop whose every round holds more than that limit. While an instance lives, a freed buffer is kept until a new
// one needs its room, so that memory stays at the loop's peak and no page is faulted in twice.
class KeepSpareBuffers {
 public:
  KeepSpareBuffers();
  KeepSpareBuffers(const KeepSpareBuffers&) = delete;
  KeepSpareBuffers& operator=(const KeepSpareBuffers&) = delete;
  ~KeepSpareBuffers();
};

}  // namespace mpconvert
