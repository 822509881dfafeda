#include "core/number_format.h"

#include <cfloat>

#include "core/half.h"

namespace mpconvert {
namespace {

using enum DType;

constexpr float kWhole = 0x1p22F;  // as the lowest binade, with a rounder of 3: every step is 1

// Default budgets lie 8 to 30 dB below one tensor's rounding noise, as that of a network's layers adds up: fp8 keeps
// about 32 dB a tensor, and NVFP4 20. int4 keeps about 20 too. fp32 stands
// for rewrites that change nothing but the order of sums.
// clang-format off
constexpr NumberFormat kFormats[] = {
  // element  name      scales lowest       highest     binade    rounder   weights    wider      block block scale opset dB
  {int4,      "int4",   true,  -8,          7,          kWhole,   3,        int4,      int8,      32,   undefined,  21,   12},
  {fp4e2m1,   "nvfp4",  true,  -6,          6,          1,        0x1.8p22, fp4e2m1,   fp8e4m3fn, 16,   fp8e4m3fn,  23,   10},
  {fp8e4m3fn, "fp8",    true,  -448,        448,        0x1p-6,   0x1.8p20, fp8e4m3fn, undefined, 0,    undefined,  19,   15},
  {int8,      "int8",   true,  -127,        127,        kWhole,   3,        int8,      undefined, 0,    undefined,  13,   20},
  {uint8,     "uint8",  true,  0,           255,        kWhole,   3,        int8,      uint16,    0,    undefined,  13,   20},
  {uint16,    "uint16", true,  0,           65535,      kWhole,   3,        int8,      undefined, 0,    undefined,  21,   20},
  {bf16,      "bf16",   false, -0x1.fep110, 0x1.fep110, FLT_MIN,  0x1.8p16, bf16,      undefined, 0,    undefined,  13,   25},
  {fp16,      "fp16",   false, -65504,      65504,      0x1p-14,  0x1.8p13, fp16,      undefined, 0,    undefined,  1,    35},
  {fp32,      "fp32",   false, -FLT_MAX,    FLT_MAX,    FLT_MIN,  0,        fp32,      undefined, 0,    undefined,  1,    60},
};
// clang-format on

}  // namespace

std::span<const NumberFormat> number_formats() { return kFormats; }

const NumberFormat* find_format(DType element) {
  const auto* found = std::ranges::find(kFormats, element, &NumberFormat::element);
  return found == std::end(kFormats) ? nullptr : found;
}

const NumberFormat& format_of(DType element) {
  const NumberFormat* format = find_format(element);
  if (!format) throw_unsupported_dtype(element);
  return *format;
}

std::string_view format_name(DType element) {
  return find_format(element) ? format_of(element).name : info(element).name;
}

bool has_scales(DType element) { return find_format(element) && format_of(element).has_scales; }

float legal_scale(float scale, DType dtype) {
  if (!is_half(dtype)) return scale;
  const uint16_t bits = encode_half(dtype, std::min(scale, static_cast<float>(info(dtype).highest)));
  const float nearest = decode_half(dtype, bits);
  return (nearest >= scale && bits != 0) || nearest == info(dtype).highest ? nearest : decode_half(dtype, bits + 1);
}

DType Scheme::format() const { return !is_quantized() ? compute : activations == uint8 ? int8 : activations; }

DType Scheme::narrowest() const {
  for (const NumberFormat& row : kFormats) {
    if (row.element == format() || row.element == weights) return row.element;
  }
  return fp32;
}

}  // namespace mpconvert
