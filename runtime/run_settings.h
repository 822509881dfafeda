#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>

namespace mpconvert {

class Node;
struct Model;

enum class KernelChoice : uint8_t { fast, reference };
enum class MathMode : uint8_t { fp32, tf32, bf32 };
enum class ArmArithmetic : uint8_t { plain, fp16_sums, fp16_erf, kleidiai };

struct RunSettings {
  KernelChoice kernels = KernelChoice::fast;
  MathMode math_mode = MathMode::fp32;  // how fp32 linear layers round their inputs
  bool native_accumulation = false;     // 16-bit layers and sums round their partial sums too
  bool npu_kernels = false;             // layers of uint16 activations round as on Qualcomm's NPU
  uint64_t seed = 0;                    // for random operators
  // For a MatMul or Gemm with a constant matrix: the size of the blocks in which the target's kernel rounds its first
  // input to 8 bits, or 0 if it does not. May be null.
  int64_t (*activation_block)(const Node&) = nullptr;
  bool rounds_each_term = false;  // with native accumulation, fp16 layers round each term, as shaders do
  bool arm_kernels = false;       // nodes round as ONNX Runtime's kernels for Arm do, apart from the `inherited` ones
  bool kleidiai_takes_zero_points = false;  // and so rounds whole rows for those 4-bit weights too
  std::shared_ptr<const std::set<std::pair<std::string, ArmArithmetic>>> inherited;  // by name
};

// What Arm's kernels lose on a node of the original, and on the same node of its conversion, is no error of that.
void overlook_inherited_arithmetic(const Model& original, RunSettings& settings);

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
