// The element-wise operators that change the type or choose: comparisons, IsNaN, IsInf, Where and the casts.
#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/minifloat.h"
#include "core/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/kernel.h"

namespace mpconvert {
namespace {

using TileFunction = FunctionRef<void(const std::byte* const* inputs, std::byte* out, int64_t count)>;

// Broadcasts the first `arity` inputs against each other, and fills the output from them tile by tile.
void map_tiles(Call& call, size_t arity, DType dtype, TileFunction function) {
  Shape shape;
  for (size_t index = 0; index < arity; ++index) shape = broadcast_shapes(shape, call.input(index).shape());
  Tensor& result = call.allocate(0, dtype, shape);
  parallel_for(result.size(), kElementGrain, [&](int64_t begin, int64_t end) {
    std::vector<TileReader> readers;
    for (size_t index = 0; index < arity; ++index) readers.emplace_back(call.input(index), shape);
    std::vector<const std::byte*> tiles(arity);
    for (int64_t at = begin; at < end; at += kTile) {
      const int64_t count = std::min(kTile, end - at);
      for (size_t index = 0; index < arity; ++index) tiles[index] = readers[index].read(at, count);
      function(tiles.data(), result.mutable_bytes() + storage_bytes(dtype, at), count);
    }
  });
}

DType common_dtype(const Tensor& left, const Tensor& right) {
  if (left.dtype() != right.dtype()) throw InputError("can't combine ", left, " with ", right);
  return left.dtype();
}

Kernel comparison(bool if_less, bool if_equal, bool if_greater) {
  return [=](Call& call) {
    const DType dtype = common_dtype(call.input(0), call.input(1));
    map_tiles(call, 2, DType::boolean, [&](const std::byte* const* in, std::byte* out, int64_t count) {
      visit_dtype(dtype, [&]<class T>(T) {
        const auto *x = reinterpret_cast<const T*>(in[0]), *y = reinterpret_cast<const T*>(in[1]);
        for (int64_t i = 0; i < count; ++i) {
          out[i] = static_cast<std::byte>(((x[i] < y[i]) & if_less) | ((x[i] == y[i]) & if_equal) |
                                          ((x[i] > y[i]) & if_greater));
        }
      });
    });
  };
}

Kernel special_value_test(bool if_nan, bool if_negative, bool if_positive) {
  return [=](Call& call) {
    if (is_minifloat(call.input(0).dtype())) call.inputs[0].tensor = decode_minifloat(call.input(0));
    const bool is_double = call.input(0).dtype() == DType::fp64;
    if (!is_double && call.input(0).dtype() != DType::fp32) throw_unsupported_dtype(call.input(0).dtype());
    map_tiles(call, 1, DType::boolean, [&](const std::byte* const* in, std::byte* out, int64_t count) {
      const auto test = [&](const auto* x) {
        for (int64_t i = 0; i < count; ++i) {
          out[i] = static_cast<std::byte>((std::isnan(x[i]) & if_nan) | ((x[i] == -INFINITY) & if_negative) |
                                          ((x[i] == INFINITY) & if_positive));
        }
      };
      is_double ? test(reinterpret_cast<const double*>(in[0])) : test(reinterpret_cast<const float*>(in[0]));
    });
  };
}

Kernel make_is_inf(Setup& setup) {
  return special_value_test(false, setup.integer("detect_negative", 1), setup.integer("detect_positive", 1));
}

// Masks rather than branches, in blocks of a fixed length, which the compiler vectorizes.
template <class Word>
void select(const std::byte* const* in, std::byte* out, int64_t count) {
  constexpr int64_t kBlock = 16;
  const auto* condition = reinterpret_cast<const uint8_t*>(in[0]);
  const auto *x = reinterpret_cast<const Word*>(in[1]), *y = reinterpret_cast<const Word*>(in[2]);
  const auto choose = [&](int64_t i) -> Word { return y[i] ^ ((x[i] ^ y[i]) & -static_cast<Word>(condition[i] != 0)); };
  int64_t at = 0;
  for (; at + kBlock <= count; at += kBlock) {
    Word block[kBlock];
    for (int64_t i = 0; i < kBlock; ++i) block[i] = choose(at + i);
    std::memcpy(out + at * sizeof(Word), block, sizeof block);
  }
  for (; at < count; ++at) reinterpret_cast<Word*>(out)[at] = choose(at);
}

void where(Call& call) {
  if (call.input(0).dtype() != DType::boolean) throw InputError("the condition must be bool");
  const DType dtype = common_dtype(call.input(1), call.input(2));
  const size_t width = storage_bytes(dtype, 1);
  const auto function = width == 1   ? select<uint8_t>
                        : width == 2 ? select<uint16_t>
                        : width == 4 ? select<uint32_t>
                                     : select<uint64_t>;
  map_tiles(call, 3, dtype, function);
}

// `to` is undefined for CastLike.
Kernel cast_kernel(Setup& setup, DType to) {
  const MinifloatRounding rounding{
      setup.integer("saturate", 1) != 0,
      static_cast<MinifloatRounding::Power>(setup.choice("round_mode", {"up", "down", "nearest"}))};
  return [to, rounding](Call& call) {
    const DType dtype = to == DType::undefined ? call.input(1).dtype() : to;
    call.set(0, is_minifloat(dtype) ? encode_minifloat(call.input(0), dtype, rounding) : cast(call.input(0), dtype));
  };
}

Kernel make_cast(Setup& setup) {
  const int64_t to = setup.integer("to");
  if (to <= 0 || to >= kDTypeCount) throw UnsupportedError("to=", to);
  return cast_kernel(setup, static_cast<DType>(to));
}

Kernel make_cast_like(Setup& setup) { return cast_kernel(setup, DType::undefined); }

constexpr uint32_t kCompares = kElementwise | kBroadcasts;
constexpr Operator kRows[] = {
    {"Less", [](Setup&) { return comparison(true, false, false); }, kCompares},
    {"LessOrEqual", [](Setup&) { return comparison(true, true, false); }, kCompares},
    {"Equal", [](Setup&) { return comparison(false, true, false); }, kCompares},
    {"GreaterOrEqual", [](Setup&) { return comparison(false, true, true); }, kCompares},
    {"Greater", [](Setup&) { return comparison(false, false, true); }, kCompares},
    {"IsNaN", [](Setup&) { return special_value_test(true, false, false); }, kElementwise},
    {"IsInf", make_is_inf, kElementwise},
    {"Where", [](Setup&) { return Kernel(where); }, kAnyType | kMovesData | kElementwise | kBroadcasts},
    {"Cast", make_cast, kAnyType | kElementwise},
    {"CastLike", make_cast_like, kAnyType},
};

}  // namespace

OperatorRows selection_operators() { return kRows; }

}  // namespace mpconvert
