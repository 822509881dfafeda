#include "graph/sparse.h"

#include <cstring>

namespace mpconvert {

std::optional<std::vector<int64_t>> sparse_positions(const Weight& weight, double dense_bits) {
  const int bits = info(weight.dtype()).bits;
  if (bits < 8 || bits > 64 || weight.dtype() == DType::string) return std::nullopt;
  const auto most = static_cast<size_t>(static_cast<double>(weight.size()) * dense_bits / (bits + 64));
  // -0 is a zero too: folding a negative factor into a weight makes them.
  const uint64_t sign = is_float(weight.dtype()) && bits > 8 ? uint64_t{1} << (bits - 1) : 0;
  std::vector<int64_t> positions;
  int64_t offset = 0;
  weight.stream([&](const Tensor& part) {
    for (int64_t i = 0; i < part.size() && positions.size() < most; ++i) {
      uint64_t element = 0;
      std::memcpy(&element, part.bytes() + i * (bits / 8), bits / 8);
      if (element & ~sign) positions.push_back(offset + i);
    }
    offset += part.size();
  });
  return positions.size() < most ? std::optional(positions) : std::nullopt;
}

}  // namespace mpconvert
