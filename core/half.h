// The fp16 and bf16 codecs. They round to nearest, ties to even, keep subnormals and overflow to infinity.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace mpconvert {

// One value at a time: the reference that the SIMD codecs are tested against. `format` is fp16 or bf16.
uint16_t encode_half(DType format, float value);
float decode_half(DType format, uint16_t bits);
inline float round_to_half(DType format, float value) { return decode_half(format, encode_half(format, value)); }

// SIMD, on all threads when the array is long. Pointers need no alignment.
void encode_half(DType format, const float* in, uint16_t* out, int64_t count);
void decode_half(DType format, const uint16_t* in, float* out, int64_t count);
// `out` may be `in`.
void round_to_half(DType format, const float* in, float* out, int64_t count);

}  // namespace mpconvert
