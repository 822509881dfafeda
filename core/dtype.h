// Element types and the table of their properties.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace mpconvert {

// Numbered as ONNX's TensorProto.DataType.
enum class DType : uint8_t {
  undefined,
  fp32,
  uint8,
  int8,
  uint16,
  int16,
  int32,
  int64,
  string,
  boolean,
  fp16,
  fp64,
  uint32,
  uint64,
  complex64,
  complex128,
  bf16,
  fp8e4m3fn,
  fp8e4m3fnuz,
  fp8e5m2,
  fp8e5m2fnuz,
  uint4,
  int4,
  fp4e2m1,
  fp8e8m0,
  uint2,
  int2,
};
inline constexpr int kDTypeCount = 27;

enum class NumberKind : uint8_t { other, floating, signed_integer, unsigned_integer };

struct DTypeInfo {
  std::string_view name;       // as on the command line: fp32
  std::string_view onnx_name;  // as in ONNX's type strings: float
  int bits;
  NumberKind kind;
  double lowest, highest;  // finite limits
  double smallest_normal;  // floats only
  int precision_bits;      // floats only: significand bits, the hidden one included
};

const DTypeInfo& info(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);
void append_text(std::string& out, DType dtype);

inline bool is_half(DType dtype) { return dtype == DType::fp16 || dtype == DType::bf16; }
// The types that a model computes in: fp32, fp16 and bf16.
inline bool is_compute_float(DType dtype) { return dtype == DType::fp32 || is_half(dtype); }
bool is_float(DType dtype);
bool is_integer(DType dtype);

// Bytes of `count` elements. Sub-byte types are packed as in ONNX, first element in the lowest bits.
size_t storage_bytes(DType dtype, int64_t count);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::fp32 : DType::fp64;
  } else if constexpr (std::is_signed_v<T>) {
    return sizeof(T) == 1 ? DType::int8 : sizeof(T) == 2 ? DType::int16 : sizeof(T) == 4 ? DType::int32 : DType::int64;
  } else {
    return sizeof(T) == 1   ? DType::uint8
           : sizeof(T) == 2 ? DType::uint16
           : sizeof(T) == 4 ? DType::uint32
                            : DType::uint64;
  }
}

[[noreturn]] void throw_unsupported_dtype(DType dtype);

// Calls visitor(T{}) with the C++ type of `dtype`. Types that C++ lacks are an UnsupportedError.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  // clang-format off
  switch (dtype) {
    case DType::fp32: return visitor(float{});
    case DType::fp64: return visitor(double{});
    case DType::int8: return visitor(int8_t{});
    case DType::int16: return visitor(int16_t{});
    case DType::int32: return visitor(int32_t{});
    case DType::int64: return visitor(int64_t{});
    case DType::uint8: return visitor(uint8_t{});
    case DType::uint16: return visitor(uint16_t{});
    case DType::uint32: return visitor(uint32_t{});
    case DType::uint64: return visitor(uint64_t{});
    case DType::boolean: return visitor(bool{});
    default: throw_unsupported_dtype(dtype);
  }
  // clang-format on
}

}  // namespace mpconvert
