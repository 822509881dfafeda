#include "core/cast.h"

#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/half.h"
#include "core/minifloat.h"
#include "core/parallel.h"

namespace mpconvert {
namespace {

bool is_packed_integer(DType dtype) { return is_integer(dtype) && info(dtype).bits < 8; }

template <class To, class From>
To cast_element(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    // Narrow integers wrap, as they do in NumPy and ONNX Runtime.
    if constexpr (sizeof(To) < 4) return static_cast<To>(cast_element<int32_t>(value));
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <int kBits>
Tensor unpack(const Tensor& packed) {
  constexpr int kPerByte = 8 / kBits;
  const int sign = info(packed.dtype()).kind == NumberKind::signed_integer ? 1 << (kBits - 1) : 0;
  Tensor padded(DType::int8, {static_cast<int64_t>(packed.byte_size()) * kPerByte});
  parallel_for(padded.size() / kPerByte, 1 << 16, [&](int64_t begin, int64_t end) {
    const auto* in = reinterpret_cast<const uint8_t*>(packed.bytes());
    int8_t* out = padded.mutable_data<int8_t>();
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) {
      const uint8_t byte = in[i];
#pragma GCC unroll 4
      for (int k = 0; k < kPerByte; ++k)
        out[i * kPerByte + k] = static_cast<int8_t>(((byte >> (k * kBits) & ((1 << kBits) - 1)) ^ sign) - sign);
    }
  });
  return padded.part(0, packed.shape());
}

template <int kBits>
Tensor pack(const Tensor& bytes, DType dtype) {
  constexpr int kPerByte = 8 / kBits, kMask = (1 << kBits) - 1;
  Tensor result(dtype, bytes.shape());
  const auto* in = reinterpret_cast<const uint8_t*>(bytes.bytes());
  auto* out = reinterpret_cast<uint8_t*>(result.mutable_bytes());
  const int64_t whole = bytes.size() / kPerByte;
#pragma omp simd
  for (int64_t i = 0; i < whole; ++i) {
    uint8_t byte = 0;
#pragma GCC unroll 4
    for (int k = 0; k < kPerByte; ++k) byte |= (in[i * kPerByte + k] & kMask) << (k * kBits);
    out[i] = byte;
  }
  for (int k = 0; k < bytes.size() % kPerByte; ++k)
    out[whole] = (k ? out[whole] : 0) | (in[whole * kPerByte + k] & kMask) << (k * kBits);
  return result;
}

const Tensor& require_single(const Tensor& tensor) {
  if (tensor.size() != 1) throw InputError("expected one number, found ", tensor);
  return tensor;
}

}  // namespace

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (is_minifloat(tensor.dtype())) return cast(decode_minifloat(tensor), dtype);
  if (is_minifloat(dtype)) return encode_minifloat(tensor, dtype);
  if (is_packed_integer(tensor.dtype()))
    return cast((info(tensor.dtype()).bits == 4 ? unpack<4> : unpack<2>)(tensor), dtype);
  if (is_packed_integer(dtype)) {
    return (info(dtype).bits == 4
                ? pack<4>
                : pack<2>)(cast(tensor, tensor.dtype() == DType::uint8 ? DType::uint8 : DType::int8), dtype);
  }
  if (is_half(tensor.dtype())) {
    Tensor wide(DType::fp32, tensor.shape());
    decode_half(tensor.dtype(), reinterpret_cast<const uint16_t*>(tensor.bytes()), wide.mutable_data<float>(),
                wide.size());
    return cast(wide, dtype);
  }
  Tensor result(dtype, tensor.shape());
  if (is_half(dtype)) {
    const Tensor wide = cast(tensor, DType::fp32);
    encode_half(dtype, wide.data<float>(), reinterpret_cast<uint16_t*>(result.mutable_bytes()), wide.size());
    return result;
  }
  using Loop = void (*)(const std::byte*, std::byte*, int64_t, int64_t);
  const Loop loop = visit_dtype(tensor.dtype(), [&]<class From>(From) {
    return visit_dtype(dtype, []<class To>(To) -> Loop {
      return [](const std::byte* in, std::byte* out, int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          reinterpret_cast<To*>(out)[i] = cast_element<To>(reinterpret_cast<const From*>(in)[i]);
        }
      };
    });
  });
  std::byte* out = result.mutable_bytes();
  parallel_for(tensor.size(), 1 << 15, [&](int64_t begin, int64_t end) { loop(tensor.bytes(), out, begin, end); });
  return result;
}

std::vector<int64_t> to_integers(const Tensor& tensor) {
  const Tensor integers = cast(tensor, DType::int64);
  return {integers.data<int64_t>(), integers.data<int64_t>() + integers.size()};
}

std::vector<float> to_floats(const Tensor& tensor) {
  const Tensor floats = cast(tensor, DType::fp32);
  return {floats.data<float>(), floats.data<float>() + floats.size()};
}

int64_t to_integer(const Tensor& tensor) { return *cast(require_single(tensor), DType::int64).data<int64_t>(); }
double to_number(const Tensor& tensor) { return *cast(require_single(tensor), DType::fp64).data<double>(); }

}  // namespace mpconvert
