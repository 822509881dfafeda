#include "core/dtype.h"

#include <array>
#include <cfloat>

#include "core/error.h"

namespace mpconvert {
namespace {

using enum NumberKind;

constexpr std::array<DTypeInfo, kDTypeCount> kTable = {{
    {"undefined", "undefined", 0, other},
    {"fp32", "float", 32, floating, -FLT_MAX, FLT_MAX, FLT_MIN, 24},
    {"uint8", "uint8", 8, unsigned_integer, 0, 255},
    {"int8", "int8", 8, signed_integer, -128, 127},
    {"uint16", "uint16", 16, unsigned_integer, 0, 65535},
    {"int16", "int16", 16, signed_integer, -32768, 32767},
    {"int32", "int32", 32, signed_integer, -0x1p31, 0x1p31 - 1},
    {"int64", "int64", 64, signed_integer, -0x1p63, 0x1p63 - 1024},
    {"string", "string", 64, other},  // keys: see core/string_tensor.h
    {"bool", "bool", 8, other, 0, 1},
    {"fp16", "float16", 16, floating, -65504, 65504, 0x1p-14, 11},
    {"fp64", "double", 64, floating, -DBL_MAX, DBL_MAX, DBL_MIN, 53},
    {"uint32", "uint32", 32, unsigned_integer, 0, 0x1p32 - 1},
    {"uint64", "uint64", 64, unsigned_integer, 0, 0x1p64 - 2048},
    {"complex64", "complex64", 64, other},
    {"complex128", "complex128", 128, other},
    {"bf16", "bfloat16", 16, floating, -0x1.fep127, 0x1.fep127, FLT_MIN, 8},
    {"fp8e4m3fn", "float8e4m3fn", 8, floating, -448, 448, 0x1p-6, 4},
    {"fp8e4m3fnuz", "float8e4m3fnuz", 8, floating, -240, 240, 0x1p-7, 4},
    {"fp8e5m2", "float8e5m2", 8, floating, -57344, 57344, 0x1p-14, 3},
    {"fp8e5m2fnuz", "float8e5m2fnuz", 8, floating, -57344, 57344, 0x1p-15, 3},
    {"uint4", "uint4", 4, unsigned_integer, 0, 15},
    {"int4", "int4", 4, signed_integer, -8, 7},
    {"fp4e2m1", "float4e2m1", 4, floating, -6, 6, 1, 2},
    {"fp8e8m0", "float8e8m0", 8, floating, 0x1p-127, 0x1p127, 0x1p-127, 1},
    {"uint2", "uint2", 2, unsigned_integer, 0, 3},
    {"int2", "int2", 2, signed_integer, -2, 1},
}};

}  // namespace

const DTypeInfo& info(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return kTable[index < kTable.size() ? index : 0];
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 1; i < kTable.size(); ++i) {
    if (kTable[i].name == name || kTable[i].onnx_name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

void append_text(std::string& out, DType dtype) { out += info(dtype).name; }
bool is_float(DType dtype) { return info(dtype).kind == floating; }
bool is_integer(DType dtype) { return info(dtype).kind == signed_integer || info(dtype).kind == unsigned_integer; }
size_t storage_bytes(DType dtype, int64_t count) { return (static_cast<size_t>(count) * info(dtype).bits + 7) / 8; }
void throw_unsupported_dtype(DType dtype) { throw UnsupportedError("type ", dtype, " is not supported here"); }

}  // namespace mpconvert
