#include "kernels/bitwise.h"

#include <algorithm>

#include "core/parallel.h"
#include "graph/graph.h"
#include "kernels/broadcast.h"

namespace mpconvert {
namespace {

template <class Function>
Kernel byte_kernel(Function function) {
  return [function](Call& call) {
    const Tensor &left = call.input(0), &right = call.input(1);
    if (left.dtype() != DType::uint8 || right.dtype() != DType::uint8) {
      throw InputError("expected two uint8 inputs, found ", left, " and ", right);
    }
    Tensor result(DType::uint8, broadcast_shapes(left.shape(), right.shape()));
    auto* out = result.mutable_data<uint8_t>();
    parallel_for(result.size(), kElementGrain, [&](int64_t begin, int64_t end) {
      TileReader lefts(left, result.shape()), rights(right, result.shape());
      for (int64_t start = begin; start < end; start += kTile) {
        const int64_t count = std::min(kTile, end - start);
        const auto* x = reinterpret_cast<const uint8_t*>(lefts.read(start, count));
        std::transform(x, x + count, reinterpret_cast<const uint8_t*>(rights.read(start, count)), out + start,
                       function);
      }
    });
    call.set(0, std::move(result));
  };
}

}  // namespace

Kernel bitwise_byte_kernel(Setup& setup) {
  const Node& node = setup.node();
  if (setup.input_count() != 2 || setup.input_dtype(0) != DType::uint8) return {};
  if (node.is("BitwiseAnd")) return byte_kernel([](uint8_t x, uint8_t y) -> uint8_t { return x & y; });
  if (node.is("BitwiseOr")) return byte_kernel([](uint8_t x, uint8_t y) -> uint8_t { return x | y; });
  if (!node.is("BitShift")) return {};
  constexpr uint8_t kBits = 8;
  return setup.choice("direction", {"LEFT", "RIGHT"})
             ? byte_kernel([](uint8_t x, uint8_t y) -> uint8_t { return x >> std::min(y, uint8_t{kBits}); })
             : byte_kernel([](uint8_t x, uint8_t y) -> uint8_t { return x << std::min(y, uint8_t{kBits}); });
}

}  // namespace mpconvert
