// Arrays in files, known by their headers and read when needed.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/tensor.h"
#include "data/byte_source.h"

namespace mpconvert {

// No sample's array may be larger, once decompressed. A stack of samples may.
inline constexpr uint64_t kMaxSampleBytes = uint64_t{4} << 30;

struct StoredArray {
  DType dtype = DType::undefined;
  Shape shape;
  // `count` elements from `offset` in row-major order, flat.
  std::function<Tensor(int64_t offset, int64_t count)> read;

  static StoredArray holding(const Tensor& tensor);
  Tensor load() const { return read(0, element_count(shape)).reshaped(shape); }
};

// Opened only if an input needs it, so that extra keys can hold anything.
struct ArrayEntry {
  std::string key;  // empty for a file's only, unnamed array
  std::function<StoredArray()> open;
};

// These throw InputErrors that leave naming the file to the caller: see in_file().
StoredArray open_npy(const ByteSourcePtr& bytes);
// .npy or .npz, whatever the name says.
std::vector<ArrayEntry> open_numpy(const std::string& path);
std::vector<ArrayEntry> open_safetensors(const std::string& path);
// One line of JSON Lines: an object of arrays, or a bare array.
std::vector<ArrayEntry> parse_json_arrays(std::string_view line);

// Row-major elements at `start`. Checks that all of them are there.
StoredArray dense_array(const ByteSourcePtr& bytes, uint64_t start, DType dtype, Shape shape, bool big_endian = false);

// NumPy's code for the type, such as f4; empty if it has none.
std::string_view numpy_code(DType dtype);

// Runs `body`, and puts `place` in front of the message of an InputError that does not cite it yet.
template <class Body>
auto in_file(const std::string& place, const Body& body) {
  try {
    return body();
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find(place) != std::string_view::npos) throw;
    throw InputError(place, ": ", error.what());
  }
}

}  // namespace mpconvert
