#pragma once

#include <string>

#include "core/tensor.h"

namespace mpconvert {

// Writes an uncompressed .npz, atomically and with repeatable bytes. Types that NumPy lacks are widened: bf16 to
// float32, sub-byte integers to 8 bits.
void write_npz(const std::string& path, const Feed& arrays);

// Whether write_npz() wrote this file, which it says in the archive's comment.
bool is_our_npz(const std::string& path);

}  // namespace mpconvert
