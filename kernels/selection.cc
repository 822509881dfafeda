// The element-wise operators that change the type or choose: comparisons, IsNaN, IsInf, Where and the casts.
#include <algorithm>
#include <cmath>
#include <functional>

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

template <class T, class Test>
void test_each(const std::byte* const* in, std::byte* out, int64_t count, size_t second, Test test) {
  const auto *x = reinterpret_cast<const T*>(in[0]), *y = reinterpret_cast<const T*>(in[second]);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<std::byte>(test(x[i], y[i]));
}

// Greater is Less with its inputs swapped.
template <class Test, bool kSwapped>
Kernel comparison(Setup& /*setup*/) {
  return [](Call& call) {
    const DType dtype = common_dtype(call.input(0), call.input(1));
    map_tiles(call, 2, DType::boolean, [&](const std::byte* const* in, std::byte* out, int64_t count) {
      const std::byte* const pair[] = {in[kSwapped], in[!kSwapped]};
      visit_dtype(dtype, [&]<class T>(T) { test_each<T>(pair, out, count, 1, Test()); });
    });
  };
}

template <class Test>
Kernel special_value_test(Test test) {
  return [test](Call& call) {
    if (is_minifloat(call.input(0).dtype())) call.inputs[0].tensor = decode_minifloat(call.input(0));
    const DType dtype = call.input(0).dtype();
    if (dtype != DType::fp32 && dtype != DType::fp64) throw_unsupported_dtype(dtype);
    map_tiles(call, 1, DType::boolean, [&](const std::byte* const* in, std::byte* out, int64_t count) {
      (dtype == DType::fp32 ? test_each<float, Test> : test_each<double, Test>)(in, out, count, 0, test);
    });
  };
}

Kernel make_is_inf(Setup& setup) {
  const bool negative = setup.integer("detect_negative", 1), positive = setup.integer("detect_positive", 1);
  return special_value_test([=](auto x, auto) { return (negative && x == -INFINITY) || (positive && x == INFINITY); });
}

// Masks rather than branches, so that the loop is vectorized.
template <class Word>
void select(const std::byte* const* in, std::byte* out, int64_t count) {
  const auto* condition = reinterpret_cast<const uint8_t*>(in[0]);
  const auto *x = reinterpret_cast<const Word*>(in[1]), *y = reinterpret_cast<const Word*>(in[2]);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    reinterpret_cast<Word*>(out)[i] = y[i] ^ ((x[i] ^ y[i]) & -static_cast<Word>(condition[i] != 0));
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

constexpr Operator kSelectionRows[] = {
    {"Less", comparison<std::less<>, false>},
    {"LessOrEqual", comparison<std::less_equal<>, false>},
    {"Equal", comparison<std::equal_to<>, false>},
    {"GreaterOrEqual", comparison<std::less_equal<>, true>},
    {"Greater", comparison<std::less<>, true>},
    {"IsNaN", [](Setup&) { return special_value_test(std::not_equal_to<>()); }},
    {"IsInf", make_is_inf},
    {"Where", [](Setup&) { return Kernel(where); }, kAnyType},
    {"Cast", make_cast, kAnyType},
    {"CastLike", make_cast_like, kAnyType},
};

}  // namespace

OperatorRows selection_operators() { return kSelectionRows; }

}  // namespace mpconvert
