#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace mpconvert {

enum class KernelChoice : uint8_t { fast, reference };
enum class MathMode : uint8_t { fp32, tf32, bf32 };

struct RunSettings {
  KernelChoice kernels = KernelChoice::fast;
  MathMode math_mode = MathMode::fp32;  // how fp32 products round their inputs
  bool native_accumulation = false;     // 16-bit products and sums round their partial sums too
  uint64_t seed = 0;                    // for random operators
  // A MatMul on blocked integer weights rounds its activations to 8 bits, as the MatMulNBits that it is fused into.
  bool fuses_block_weights = false;
  bool rounds_each_term = false;  // with native accumulation, fp16 products round each term, as shaders do
};

// Settings of the whole process.

// The bound on what all interpreters together keep between runs: packed weights, primitives, spare buffers.
void set_cache_limit(size_t bytes);
size_t cache_limit();
// Prints each node on standard error as it runs.
void set_tracing(bool enabled);
// Records each node that runs, until write_profile() saves them as a Chrome trace.
void start_profile();
void write_profile(const std::string& path);

}  // namespace mpconvert
