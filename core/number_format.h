// The number formats that a model can be converted to, and the schemes made of them.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "core/dtype.h"

namespace mpconvert {

struct NumberFormat {
  DType element;          // identifies the format in plans and options
  std::string_view name;  // on the command line and in reports
  bool has_scales;        // whether it holds codes that a scale turns into values
  float lowest, highest;  // the codes that are used
  // For round(): the binade below which steps stay the same, and 1.5 · 2^(23 − fraction bits).
  float lowest_binade, rounder;
  DType weights;      // the format of the weights that activations in this one are multiplied by
  DType wider;        // what the search raises it to; undefined: a float type
  int64_t block;      // the default number of weights that share a scale; 0: an output channel
  DType block_scale;  // if set, blocks are fixed, and their scales are codes of this format
  int64_t opset;      // the first that can express it
  double default_sqnr_db;

  bool is_affine() const { return lowest == 0; }

  // To the nearest code, ties to even, saturating. It has no branch, so loops over it vectorize.
  float round(float value) const {
    constexpr uint32_t kExponentBits = 0x7f800000;
    value = value > lowest ? value : lowest;
    value = value < highest ? value : highest;
    const auto binade = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & kExponentBits);
    const float shift = (binade > lowest_binade ? binade : lowest_binade) * rounder;
    return value + shift - shift;
  }
};

// From the narrowest to the widest.
std::span<const NumberFormat> number_formats();
// Null for a type that is no row's element.
const NumberFormat* find_format(DType element);
// An UnsupportedError for such a type.
const NumberFormat& format_of(DType element);
// The row's name, or the type's own if it has no row.
std::string_view format_name(DType element);
bool has_scales(DType element);

// The least positive number of the float type `dtype` that is not below `scale`, or its largest.
float legal_scale(float scale, DType dtype);

// How one node computes: W8A8 is {uint8, int8, fp32}, and int4 weights in fp16 are {undefined, int4, fp16}.
struct Scheme {
  DType activations = DType::undefined;  // undefined: not quantized
  DType weights = DType::undefined;      // undefined: stored as the node computes
  DType compute = DType::undefined;      // the type of its float inputs and outputs
  // Quantized weights are expanded to float when the model loads, so that no low-bit kernel rounds the activations.
  bool expanded = false;

  bool is_quantized() const { return activations != DType::undefined; }
  // What reports and recipes call it. Signed and unsigned 8-bit activations are both int8.
  DType format() const;
  // The narrowest of its types, which sets the default budget.
  DType narrowest() const;
  bool operator==(const Scheme&) const = default;
};

}  // namespace mpconvert
