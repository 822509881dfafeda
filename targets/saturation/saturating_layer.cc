#include "targets/saturation/saturating_layer.h"

#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/parallel.h"
#include "targets/onnxruntime/optimizer.h"

namespace mpconvert {
namespace {

// Two weights of one sign that sum to more than this can overflow 16 bits with inputs of 255.
constexpr int kLargestSafeSum = 128;

// The kernels shift signed inputs into uint8.
Tensor as_unsigned(const Tensor& codes) {
  if (codes.dtype() == DType::uint8) return codes;
  Tensor shifted(DType::uint8, codes.shape());
  std::transform(codes.data<int8_t>(), codes.data<int8_t>() + codes.size(), shifted.mutable_data<uint8_t>(),
                 [](int8_t code) { return static_cast<uint8_t>(code + 128); });
  return shifted;
}

// For each output position and kernel tap, the place in one input channel that it reads, or -1 in the padding.
std::vector<int32_t> tap_places(const Node& node, const Shape& input, const Shape& weights, const Shape& result) {
  const size_t axes = input.size() - 2;
  const std::vector<int64_t> ones(axes, 1), strides = node.integers("strides", ones),
                                            dilations = node.integers("dilations", ones),
                                            pads = node.integers("pads", std::vector<int64_t>(2 * axes));
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  std::vector<int32_t> places{0};
  int64_t positions = 1, taps = 1;
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t length = input[axis + 2], steps = result[axis + 2], width = weights[axis + 2];
    const int64_t needed =
        std::max<int64_t>((steps - 1) * strides[axis] + (width - 1) * dilations[axis] + 1 - length, 0);
    const int64_t pad = auto_pad == "SAME_UPPER"   ? needed / 2
                        : auto_pad == "SAME_LOWER" ? (needed + 1) / 2
                                                   : pads[axis];
    std::vector<int32_t> next;
    for (int64_t position = 0; position < positions * steps; ++position) {
      for (int64_t tap = 0; tap < taps * width; ++tap) {
        const int64_t before = places[position / steps * taps + tap / width];
        const int64_t at = position % steps * strides[axis] + tap % width * dilations[axis] - pad;
        next.push_back(before < 0 || at < 0 || at >= length ? -1 : static_cast<int32_t>(before * length + at));
      }
    }
    places = std::move(next);
    positions *= steps;
    taps *= width;
  }
  return places;
}

}  // namespace

bool SaturatingLayer::find_operands(const TargetProfile& target, const Weight*& weights) {
  const Node& node = *node_;
  if (node.is_any({"QLinearConv", "QLinearMatMul"})) {
    codes_ = node.input(0), scale_ = node.input(1), zero_point_ = node.input(2);
    weights = node.constant_input(3), weight_scale_ = node.input(4), output_scale_ = node.input(6);
  } else if (node.is("MatMulInteger")) {
    codes_ = node.input(0), zero_point_ = node.input(2), weights = node.constant_input(1);
  } else if ((node.is("Conv") || has_trait(node, kMatMulOrGemm)) && node.integer("transA", 0) == 0) {
    const Node *input = dequantizer_of(node.input(0)), *weight = dequantizer_of(node.input(1));
    if (!input || !weight || (target.pairs == PairPlacement::chains && target.fused_kernel(node).empty())) return false;
    codes_ = input->input(0), scale_ = input->input(1), zero_point_ = input->input(2);
    weights = weight->constant_input(0), weight_scale_ = weight->input(1);
    weights_transposed_ = node.integer("transB", 0) != 0;
  }
  return weights && weights->dtype() == DType::int8 && is_integer(codes_->dtype()) && info(codes_->dtype()).bits == 8;
}

std::optional<SaturatingLayer> SaturatingLayer::find(const Node& node, const TargetProfile& target) {
  SaturatingLayer layer;
  layer.node_ = &node;
  layer.convolution_ = node.is_any({"Conv", "QLinearConv"});
  const Weight* weights = nullptr;
  if (target.saturation == Pairing::none || !layer.find_operands(target, weights)) return std::nullopt;
  const Shape& shape = layer.weight_shape_ = weights->shape();
  if (weights->size() == 0 || (layer.convolution_ ? shape.size() < 3 : shape.size() != 2)) return std::nullopt;
  // Depthwise kernels widen before they multiply.
  if (layer.convolution_ && shape[1] == 1 && shape[0] == node.integer("group", 1)) return std::nullopt;
  layer.find_pairs(weights->load(), target.saturation);
  const bool safe = std::all_of(layer.pairs_.begin(), layer.pairs_.end(), [](auto& pairs) { return pairs.empty(); });
  return safe ? std::nullopt : std::optional(std::move(layer));
}

// A row of inputs is in the order (tap, input channel).
void SaturatingLayer::find_pairs(const Tensor& weights, Pairing pairing) {
  const bool by_row = convolution_ || weights_transposed_;
  const int64_t channels = weight_shape_[by_row ? 0 : 1], depth = weights.size() / channels;
  const int64_t inputs = convolution_ ? weight_shape_[1] : depth, taps = depth / inputs;
  const int64_t run = pairing == Pairing::flat ? depth : inputs;
  pairs_.resize(channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto weight = [&](int64_t at) -> int16_t {
      return weights
          .data<int8_t>()[by_row ? channel * depth + at % inputs * taps + at / inputs : at * channels + channel];
    };
    for (int32_t at = 0; at < depth; ++at) {
      if (at % run % 2 == 0 || std::abs(weight(at - 1) + weight(at)) <= kLargestSafeSum) continue;
      pairs_[channel].push_back({at - 1, at, weight(at - 1), weight(at)});
    }
  }
}

int32_t SaturatingLayer::lost_sum(int64_t channel, const std::vector<uint8_t>& row) const {
  int32_t lost = 0;
  for (const Pair& pair : pairs_[channel]) {
    const int32_t sum = row[pair.first] * pair.first_weight + row[pair.second] * pair.second_weight;
    lost += std::clamp<int32_t>(sum, INT16_MIN, INT16_MAX) - sum;
  }
  return lost;
}

std::vector<float> SaturatingLayer::matrix_losses(const Tensor& codes) const {
  const int64_t depth = codes.dim(-1), rows = codes.size() / depth, channels = std::ssize(pairs_);
  std::vector<float> losses(rows * channels);
  parallel_for(rows, 8, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const std::vector<uint8_t> row(codes.data<uint8_t>() + index * depth,
                                     codes.data<uint8_t>() + (index + 1) * depth);
      for (int64_t channel = 0; channel < channels; ++channel) {
        losses[index * channels + channel] = static_cast<float>(lost_sum(channel, row));
      }
    }
  });
  return losses;
}

std::vector<float> SaturatingLayer::convolution_losses(const Tensor& codes, uint8_t padding,
                                                       const Shape& result) const {
  const int64_t groups = node_->integer("group", 1), inputs = weight_shape_[1], per_group = weight_shape_[0] / groups;
  const int64_t plane = element_count(std::span(codes.shape()).subspan(2));
  const int64_t positions = element_count(std::span(result).subspan(2));
  const int64_t taps = element_count(std::span(weight_shape_).subspan(2));
  const std::vector<int32_t> places = tap_places(*node_, codes.shape(), weight_shape_, result);
  std::vector<float> losses(element_count(result));
  parallel_for(codes.dim(0) * groups * positions, 64, [&](int64_t begin, int64_t end) {
    std::vector<uint8_t> row(taps * inputs);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t slice = index / positions, position = index % positions;  // one group of one picture
      const uint8_t* source = codes.data<uint8_t>() + slice * inputs * plane;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int32_t place = places[position * taps + tap];
        for (int64_t input = 0; input < inputs; ++input) {
          row[tap * inputs + input] = place < 0 ? padding : source[input * plane + place];
        }
      }
      for (int64_t channel = 0; channel < per_group; ++channel) {
        losses[(slice * per_group + channel) * positions + position] =
            static_cast<float>(lost_sum(slice % groups * per_group + channel, row));
      }
    }
  });
  return losses;
}

Tensor SaturatingLayer::result(const Tensor& exact, const Feed& observed) const {
  if (exact.size() == 0) return exact;
  const auto read = [&](const Value* value, Tensor fallback) {
    return !value ? fallback : value->constant ? value->constant->load() : observed.at(value->name);
  };
  const Tensor one = Tensor::scalar(1.0F), codes = as_unsigned(read(codes_, {}));
  const uint8_t padding = *as_unsigned(read(zero_point_, Tensor::zeros(codes_->dtype(), {}))).data<uint8_t>();
  const std::vector<float> losses =
      convolution_ ? convolution_losses(codes, padding, exact.shape()) : matrix_losses(codes);

  const std::vector<float> weight_scales = to_floats(read(weight_scale_, one));
  const double unit =
      to_floats(read(scale_, one))[0] * node_->real("alpha", 1) / to_floats(read(output_scale_, one))[0];
  const size_t run = convolution_ ? element_count(std::span(exact.shape()).subspan(2)) : 1;
  Tensor values = cast(exact, DType::fp64).clone();
  for (size_t at = 0; at < losses.size(); ++at) {
    if (losses[at] == 0) continue;
    const double loss = losses[at] * unit * weight_scales[at / run % weight_scales.size()];
    values.mutable_data<double>()[at] += is_integer(exact.dtype()) ? std::nearbyint(loss) : loss;
  }
  return cast(values, exact.dtype());
}

}  // namespace mpconvert
