#pragma once

#include <cstddef>
#include <memory>

namespace mpconvert {

// Uninitialized memory for a tensor, aligned to 64 bytes and never null.
std::shared_ptr<void> allocate_buffer(size_t bytes);

}  // namespace mpconvert
