#include "targets/onnxruntime/arm_instructions.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "graph/traits.h"

namespace mpconvert {
namespace {

double size_from(const Shape& shape, size_t first = 0) {
  double size = 1;
  for (size_t axis = first; axis < shape.size(); ++axis) size *= static_cast<double>(shape[axis]);
  return size;
}

double padded_to(double count, double tile) { return std::ceil(count / tile) * tile; }

// A matrix kernel, which computes a tile of the result at a time.
struct TileRates {
  double rows, depth, columns;  // of a tile
  double start, per_term;
  double per_weight;  // each time that a tile of rows passes over it
  double per_input, per_result, per_row;
  double per_packed_weight;  // that is not constant

  double of(double m, double k, double n, bool packs_weights) const {
    const double width = padded_to(n, columns), weights = padded_to(k, depth) * width;
    return weights * (per_term * m + per_weight * std::ceil(m / rows) + (packs_weights ? per_packed_weight : 0)) +
           m * (per_input * k + per_result * width + per_row);
  }
};
// clang-format off
//                                 tile      start term   weight input result row  packing
constexpr TileRates kFloatMatMul  {4, 1, 8,  1100, 0.264, 0.16,  0.21, 0.86,  9.5, 0.2},
                    kHalfMatMul   {6, 1, 16, 1800, 0.148, 0.18,  0.04, 0.11,  0,   0},
                    kIntegerMatMul{8, 4, 8,  6900, 0.061, 0.21,  0.44, 4.3,   10,  0.82},
                    kFloatConv    {4, 1, 8,  2900, 0.201, 0.39,  0,    2.1,   136, 0.5},
                    kHalfConv     {6, 1, 16, 6500, 0.001, 0.96,  0.08, 1.05,  93,  0},
                    kIntegerConv  {8, 4, 8,  8900, 0.099, 0,     0.5,  3.8,   0,   0};
// clang-format on

// A kernel that reads each tap through a pointer, for a vector of channels.
struct IndirectRates {
  double start, per_term, per_result, per_tap;

  double of(double pixels, double taps, double results, double terms_of_tap) const {
    return start + pixels * (results * (per_term * taps * terms_of_tap + per_result) + per_tap * taps);
  }
};
constexpr IndirectRates kIntegerDeepConv{5000, 0.096, 5.1, 20}, kIntegerDepthwiseUnrolled{6000, 0.58, 0.87, 12},
    kIntegerDepthwise{6000, 0.48, 3.3, 9}, kHalfDepthwise{7000, 0.76, 6.3, 16};

struct ConvSizes {
  double images, pixels, width, groups, inputs, filters, taps, tap_rows;  // inputs and filters are those of a group
  bool is_strided;

  explicit ConvSizes(const KernelCall& call)
      : images(static_cast<double>(call.output[0])),
        pixels(size_from(call.output, 2)),
        width(static_cast<double>(call.output.back())),
        groups(static_cast<double>(call.node.integer("group", 1))),
        inputs(static_cast<double>((*call.inputs[0])[1]) / groups),
        filters(static_cast<double>(call.output[1]) / groups),
        taps(std::max(std::round(call.multiply_adds / size_from(call.output) / inputs), 1.0)),
        tap_rows(call.inputs[1] ? taps / static_cast<double>(call.inputs[1]->back()) : 1),
        is_strided(size_from(call.node.integers("strides")) > 1) {}

  bool is_depthwise() const { return groups > 1 && inputs == 1 && filters == 1; }
  bool unfolds() const { return taps > 1 || is_strided; }
};

// Channels-first: the filters times the unfolded image.
double float_convolution(const ConvSizes& conv) {
  constexpr double kDepthwise3x3 = 8, kDepthwise3x3Row = 240, kUnfolded = 2, kUnfoldedStrided = 4.6, kUnfoldedRow = 46;
  if (conv.is_depthwise() && conv.taps == 9 && conv.tap_rows == 3 && !conv.is_strided)
    return conv.images * conv.groups * conv.pixels * (kDepthwise3x3 + kDepthwise3x3Row / conv.width);
  const double depth = conv.inputs * conv.taps;
  const double unfolding = (conv.is_strided ? kUnfoldedStrided : kUnfolded) + kUnfoldedRow / conv.width;
  return kFloatConv.start + conv.images * conv.groups *
                                (kFloatConv.of(conv.filters, depth, conv.pixels, conv.filters > 1) +
                                 (conv.unfolds() ? depth * conv.pixels * unfolding : 0));
}

// Channels-last: the unfolded image times the filters.
double unfolded_convolution(const ConvSizes& conv, const TileRates& rates, double per_copy, double per_byte) {
  const double rows = conv.images * conv.pixels, depth = conv.inputs * conv.taps;
  const double copies = conv.groups > 1 ? conv.taps : conv.tap_rows;
  return rates.start + conv.groups * (rates.of(rows, depth, conv.filters, false) +
                                      (conv.unfolds() ? rows * (per_copy * copies + per_byte * depth) : 0));
}

double half_convolution(const ConvSizes& conv) {
  constexpr double kCopy = 96, kCopied = 0.5;
  return conv.is_depthwise() ? kHalfDepthwise.of(conv.images * conv.pixels, conv.taps, padded_to(conv.groups, 8), 1)
                             : unfolded_convolution(conv, kHalfConv, kCopy, kCopied);
}

// The conditions are those of MlasConvSymPackWSize() and MlasConvSymDepthwise().
double integer_convolution(const ConvSizes& conv) {
  constexpr double kLeastDeepInputs = 64, kCopy = 50, kCopied = 0.73, kScalarResult = 1.4, kScalarTerm = 17;
  const double pixels = conv.images * conv.pixels;
  if (conv.is_depthwise()) {
    const bool is_unrolled = std::fmod(conv.groups, 16) == 0 && (conv.taps == 9 || conv.taps == 25);
    return (is_unrolled ? kIntegerDepthwiseUnrolled : kIntegerDepthwise)
               .of(pixels, conv.taps, padded_to(conv.groups, 16), 1) +
           kScalarTerm * pixels * conv.taps * std::fmod(conv.groups, 8);
  }
  if (conv.groups == 1 && conv.taps > 1 && conv.inputs >= kLeastDeepInputs && std::fmod(conv.inputs, 4) == 0 &&
      std::fmod(conv.filters, 16) == 0)
    return kIntegerDeepConv.of(padded_to(pixels, 4), conv.taps, conv.filters, conv.inputs);
  return unfolded_convolution(conv, kIntegerConv, kCopy, kCopied) +
         kScalarResult * pixels * conv.groups * std::fmod(conv.filters, 16);
}

double transposed_convolution(const KernelCall& call) {
  constexpr double kStart = 10000, kTerm = 0.265, kScattered = 6.4;
  const double inputs = static_cast<double>((*call.inputs[0])[1]) / static_cast<double>(call.node.integer("group", 1));
  return kStart + call.multiply_adds * (kTerm + kScattered / inputs);
}

double packed_product(const KernelCall& call, double m, double k, double n) {
  struct Rates {
    double per_term, per_block, per_weight, per_input;
  };
  // With float inputs, the weights are expanded on each call.
  constexpr Rates kRounded4{0.114, 1.2, 0.21, 9.2}, kRounded8{0.131, 2.4, 0.07, 3.5}, kFloat4{0.307, 0, 2.9, 0.43},
      kFloat8{0.306, 0.7, 15, 0.19};
  constexpr double kStart = 5500;
  const Rates& rates =
      call.packed_bits <= 4 ? (call.rounds_input ? kRounded4 : kFloat4) : (call.rounds_input ? kRounded8 : kFloat8);
  return kStart + m * k * n * (rates.per_term + rates.per_block / static_cast<double>(call.packed_block)) +
         rates.per_weight * k * n + rates.per_input * m * k;
}

double matrix_product(const KernelCall& call) {
  const double results = size_from(call.output), n = call.output.empty() ? 1 : static_cast<double>(call.output.back());
  const double k = call.multiply_adds / results;
  if (call.packed_bits > 0) return packed_product(call, results / n, k, n);
  const bool is_stack =
      call.inputs.size() > 1 && call.inputs[1] && call.inputs[1]->size() > 2 && call.output.size() > 2;
  const double m = is_stack ? static_cast<double>(call.output[call.output.size() - 2]) : results / n;
  const TileRates& rates = call.arithmetic == Arithmetic::int8   ? kIntegerMatMul
                           : call.arithmetic == Arithmetic::fp16 ? kHalfMatMul
                                                                 : kFloatMatMul;
  return rates.start + results / (m * n) * rates.of(m, k, n, !call.has_constant_weights);
}

// At each step, a small batch passes over all recurrent weights.
double recurrent_cell(const KernelCall& call) {
  struct Rates {
    double start, per_term, per_weight, per_gate, per_step;
  };
  constexpr Rates kFloat{30000, 0.23, 0.21, 22, 1800}, kInteger{48000, 0.012, 0.29, 26, 3200};
  const bool is_integer = call.arithmetic == Arithmetic::int8;
  const Rates& rates = is_integer ? kInteger : kFloat;
  const Shape& input = *call.inputs[0];
  const auto steps = static_cast<double>(input[0]), batch = static_cast<double>(input[1]),
             inputs = static_cast<double>(input[2]), hidden = static_cast<double>(call.node.integer("hidden_size", 1));
  const double gates = (call.node.is("GRU") ? 3 : call.node.is("RNN") ? 1 : 4) * hidden;
  const double passes = std::ceil(steps * batch / 4) * inputs + steps * std::ceil(batch / 4) * hidden;
  const double one_way = steps * batch * gates * (rates.per_term * (inputs + hidden) + rates.per_gate) +
                         rates.per_weight * gates * passes + rates.per_step * steps;
  return rates.start + one_way * (call.node.text("direction", "") == "bidirectional" ? 2 : 1);
}

Shape in_memory(Shape shape, bool channels_last) {
  if (channels_last && shape.size() > 2) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

// The elements at the end of a shape that lie together in another one too, with the first axis on which they differ.
double common_run(const Shape& shape, const Shape& other) {
  const auto own = std::ranges::mismatch(shape | std::views::reverse, other | std::views::reverse).in1;
  return size_from(shape, std::max<ptrdiff_t>(own.base() - shape.begin() - 1, 0));
}

constexpr double kCopiedByte = 0.155;

double transposition(const KernelCall& call) {
  constexpr double kBlockCopy = 135, kGeneralCopy = 47;
  const Shape& input = *call.inputs[0];
  Shape order = call.node.integers("perm");
  if (order.empty()) {
    for (int64_t axis = std::ssize(input); axis-- > 0;) order.push_back(axis);
  }
  Shape moved;
  std::ranges::copy_if(order, std::back_inserter(moved), [&](int64_t axis) { return input[axis] > 1; });
  const double size = size_from(input);
  if (std::ranges::is_sorted(moved)) return size * call.element_bytes * kCopiedByte;
  double run = 1;
  for (; order.back() == std::ssize(order) - 1; order.pop_back()) run *= static_cast<double>(input[order.back()]);
  const bool moves_one_axis = std::ranges::any_of(order, [&](int64_t axis) {
    Shape others = order;
    std::erase(others, axis);
    return std::ranges::is_sorted(others);
  });
  if (moves_one_axis && run == 1) return instructions_to_change_layout(input, call.element_bytes);
  return size * (call.element_bytes * kCopiedByte + (moves_one_axis ? kBlockCopy : kGeneralCopy) / run);
}

double copy(const KernelCall& call) {
  constexpr double kRun = 60, kPaddedRow = 150;
  const Shape input = in_memory(*call.inputs[0], call.channels_last),
              output = in_memory(call.output, call.channels_last);
  const double size = size_from(call.node.is("Split") ? input : output);
  const double per_element = call.node.is("Pad") && !output.empty()
                                 ? kPaddedRow / static_cast<double>(output.back())
                                 : kRun / std::min(common_run(output, input), common_run(input, output));
  return size * (call.element_bytes * kCopiedByte + per_element);
}

double pool(const KernelCall& call) {
  const bool is_integer = call.arithmetic == Arithmetic::int8, is_maximum = call.node.is("MaxPool");
  const double taps = size_from(call.node.integers("kernel_shape")), results = size_from(call.output);
  constexpr double kFloatResult = 17, kFloatTap = 0.8, kIntegerMeanResult = 40, kIntegerMeanTap = 4.2, kVectorTap = 0.3,
                   kTapPointer = 25;
  if (is_integer && is_maximum)
    return results * taps * (kVectorTap + kTapPointer / static_cast<double>(call.output[1]));
  return results * (is_integer ? kIntegerMeanResult + kIntegerMeanTap * taps : kFloatResult + kFloatTap * taps);
}

// Operators that take about as many instructions for each element, in fp32.
constexpr std::pair<double, std::string_view> kElementRates[] = {
    {0.6, "Sum"},
    {1.4, "DequantizeLinear"},
    {2.75, "QuantizeLinear"},
    {3.6, "DynamicQuantizeLinear"},
    {8, "Exp Sigmoid Tanh"},
    {11, "FastGelu Log LogSoftmax Softmax"},
    {20, "BiasGelu Erf Gelu"},
};

double element_rate(const KernelCall& call) {
  constexpr double kPlain = 1.7, kIntegerPair = 2.8, kIntegerTable = 4, kHalfPair = 44, kNormalized = 13, kSummed = 1.2;
  const Node& node = call.node;
  const bool is_pair = has_trait(node, kAdds | kMultiplies);
  if (call.arithmetic == Arithmetic::int8 && has_trait(node, kElementwise))
    return is_pair ? kIntegerPair : kIntegerTable;
  if (call.arithmetic == Arithmetic::fp16 && is_pair) return kHalfPair;  // they have no vector form
  for (const auto& [rate, names] : kElementRates) {
    for (const auto name : std::views::split(names, ' ')) {
      if (std::ranges::equal(name, node.op_type)) return rate;
    }
  }
  return has_trait(node, kNormalization) ? kNormalized : has_trait(node, kElementwise) ? kPlain : kSummed;
}

// A broadcast is taken in runs, within which each operand is either whole or one number.
double broadcast_runs(const KernelCall& call) {
  const Shape output = in_memory(call.output, call.channels_last);
  double runs = 0;
  for (const std::optional<Shape>& given : call.inputs) {
    if (!given || given->size() > output.size()) continue;
    Shape input = *given;
    input.insert(input.begin(), output.size() - input.size(), 1);
    input = in_memory(input, call.channels_last);
    std::optional<bool> is_whole;
    size_t first = output.size();
    for (; first > 0; --first) {
      if (output[first - 1] == 1) continue;
      if (is_whole && *is_whole != (input[first - 1] > 1)) break;
      is_whole = input[first - 1] > 1;
    }
    runs = std::max(runs, size_from(output) / size_from(output, first));
  }
  return runs;
}

}  // namespace

double instructions_to_change_layout(const Shape& shape, double element_bytes) {
  // Tiles of 8 by 8 bytes, or 4 by 4 wider elements. With fewer channels than that, each element moves alone.
  constexpr double kTiledByte = 0.72, kTiled = 1.33, kScalar = 3.3;
  const bool fills_tiles = shape.size() < 2 || std::min(shape[1], shape.back()) >= (element_bytes == 1 ? 8 : 4);
  return size_from(shape) * (!fills_tiles ? kScalar : element_bytes == 1 ? kTiledByte : kTiled);
}

double count_instructions(const KernelCall& call) {
  const Node& node = call.node;
  if (call.inputs.empty() || !call.inputs[0] || size_from(*call.inputs[0]) * size_from(call.output) == 0) return 0;
  const double results = size_from(call.output);
  if (has_trait(node, kRecurrent) || node.op_type == "DynamicQuantizeLSTM") return recurrent_cell(call);
  if (node.is("ConvTranspose")) return transposed_convolution(call);
  if (node.is_any({"Conv", "QLinearConv", "ConvInteger"}) || node.op_type == "FusedConv") {
    const ConvSizes conv(call);
    return call.arithmetic == Arithmetic::int8   ? integer_convolution(conv)
           : call.arithmetic == Arithmetic::fp16 ? half_convolution(conv)
                                                 : float_convolution(conv);
  }
  if (call.multiply_adds > 0) return matrix_product(call);
  if (has_trait(node, kReshapes | kReadsShape)) return 0;
  if (node.is("Transpose")) return transposition(call);
  if (node.is_any({"MaxPool", "AveragePool"})) return pool(call);
  if (has_trait(node, kResizes)) {
    constexpr double kNearest = 10, kNearestChannelsLast = 18, kInterpolated = 26;
    return results * (node.text("mode", "nearest") != "nearest" ? kInterpolated
                      : call.channels_last                      ? kNearestChannelsLast
                                                                : kNearest);
  }
  if (has_trait(node, kMovesData) && !has_trait(node, kElementwise | kReduces) && !node.is("GlobalMaxPool")) {
    constexpr double kRequantized = 8;
    return copy(call) + (call.arithmetic == Arithmetic::int8 ? kRequantized * results : 0);
  }
  constexpr double kBroadcastRun = 170;
  return element_rate(call) * std::max(results, size_from(*call.inputs[0])) +
         (has_trait(node, kBroadcasts) ? kBroadcastRun * broadcast_runs(call) : 0);
}

}  // namespace mpconvert
