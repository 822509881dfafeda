#include "data/input_trace.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/cast.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

// What an input is for shows near it. This bounds the search in graphs with long chains.
constexpr size_t kMaxReadings = 512;

bool is_castable(DType dtype) {
  return is_integer(dtype) || is_compute_float(dtype) || dtype == DType::fp64 || dtype == DType::boolean;
}

double mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// How the node's outputs hold the values; absent if they don't.
std::optional<Reading> pass_through(Reading reading) {
  const Node& node = *reading.node;
  const bool is_data = reading.index == 0;
  if (is_data && node.is_any({"Identity", "Cast", "CastLike", "Dropout", "QuantizeLinear", "DequantizeLinear"})) {
    return reading;
  }
  if (node.is("Concat") && node.inputs().size() == 1) return reading;
  if (node.is("Concat") || (node.is("Where") && !is_data) ||
      (is_data && has_trait(node, kMovesData | kResizes) && !has_trait(node, kRanks | kMaxPool | kElementwise))) {
    reading.same_axes = false;
    return reading;
  }
  if (!node.is_any({"Add", "Sub", "Mul", "Div"}) || reading.index > 1) return {};
  const std::vector<double> operand = small_constant(node.input(1 - reading.index));
  // More than a value per colour channel is a layer's weight, not a change of units.
  if (operand.empty() || operand.size() > 4 || (node.is("Div") && !is_data)) return {};
  const double constant = mean(operand);
  double factor = 1, shift = 0;
  if (node.is("Add")) shift = constant;
  if (node.is("Sub")) factor = is_data ? 1 : -1, shift = is_data ? -constant : constant;
  if (node.is("Mul")) factor = constant;
  if (node.is("Div")) factor = 1 / constant;
  reading.gain *= factor;
  reading.offset = reading.offset * factor + shift;
  if (reading.gain == 0 || !std::isfinite(reading.gain) || !std::isfinite(reading.offset)) return {};
  return reading;
}

// The output of the If node that a branch's result becomes; null for other values.
const Value* outside_branch(const Value& value) {
  const Node* parent = value.graph().parent();
  if (!parent || !parent->is("If")) return nullptr;
  const auto& results = value.graph().outputs();
  const auto found = std::find(results.begin(), results.end(), &value);
  return found == results.end() ? nullptr : parent->output(found - results.begin());
}

struct PixelMoments {
  double spread = 0;
  std::optional<double> mean;
};

// A trained filter's output has a deviation near 1, or the one that the BatchNormalization after it recorded.
// Dividing by the filter's norm gives the input's; the recorded means give the input's mean.
PixelMoments estimate_moments(const Node& convolution) {
  const std::vector<double> weights = small_constant(convolution.input(1));
  const Weight* filters = convolution.constant_input(1);
  if (weights.empty() || !filters || filters->shape().empty() || !convolution.output()) return {};
  const auto channels = static_cast<size_t>(filters->shape()[0]), length = weights.size() / channels;
  const Node* next = convolution.output()->sole_reader();
  const bool is_normalized = next && next->is("BatchNormalization");
  const auto per_channel = [&](const Value* value, double fallback) {
    std::vector<double> values = small_constant(value);
    return values.size() == channels ? values : std::vector<double>(channels, fallback);
  };
  const auto biases = per_channel(convolution.input(2), 0);
  const auto means = per_channel(is_normalized ? next->input(3) : nullptr, 0);
  const auto variances = per_channel(is_normalized ? next->input(4) : nullptr, 1);
  std::vector<double> spreads;
  double covariance = 0, energy = 0;
  for (size_t channel = 0; channel < channels; ++channel) {
    const double* filter = weights.data() + channel * length;
    const double sum = std::accumulate(filter, filter + length, 0.0);
    const double spread = std::sqrt(variances[channel] / std::inner_product(filter, filter + length, filter, 0.0));
    if (std::isfinite(spread)) spreads.push_back(spread);
    covariance += sum * (means[channel] - biases[channel]);
    energy += sum * sum;
  }
  if (spreads.empty()) return {};
  std::sort(spreads.begin(), spreads.end());
  // The lower quartile, because filters that training left dead have huge ratios.
  PixelMoments moments{spreads[spreads.size() / 4]};
  if (is_normalized && energy > 0) moments.mean = covariance / energy;
  return moments;
}

}  // namespace

std::vector<double> small_constant(const Value* value) {
  while (value && value->producer() &&
         (has_trait(*value->producer(), kReshapes | kCasts) || value->producer()->is("Expand"))) {
    value = value->producer()->input(0);
  }
  if (!value || !value->constant || value->constant->size() > 1 << 16 || !is_castable(value->constant->dtype())) {
    return {};
  }
  const Tensor numbers = cast(value->constant->load(), DType::fp64);
  return {numbers.data<double>(), numbers.data<double>() + numbers.size()};
}

std::vector<Reading> trace_input(const Value& input) {
  std::vector<Reading> readings;
  std::set<const Value*> seen;
  const auto follow = [&](const Value* value, Reading state) {
    for (; value && seen.insert(value).second; value = outside_branch(*value)) {
      for (const Use& use : value->uses()) {
        state.node = use.node;
        state.index = use.index;
        readings.push_back(state);
      }
    }
  };
  follow(&input, {});
  for (size_t i = 0; i < std::min(readings.size(), kMaxReadings); ++i) {
    if (const auto passed = pass_through(readings[i])) {
      for (const Value* output : passed->node->outputs()) follow(output, *passed);
    }
  }
  return readings;
}

std::pair<double, double> estimate_pixel_range(const Reading& convolution) {
  // The model scales bytes down, or subtracts their mean, by itself.
  if (std::abs(convolution.gain) < 1.0 / 30 || convolution.offset < -30) return {0, 255};
  if (convolution.gain != 1 || convolution.offset != 0) return {0, 1};
  const PixelMoments moments = estimate_moments(*convolution.node);
  const bool is_centred = moments.mean && *moments.mean < 0.25 * moments.spread;
  if (moments.spread > 15) return is_centred ? std::pair(-128.0, 127.0) : std::pair(0.0, 255.0);
  if (is_centred) return moments.spread > 0.8 ? std::pair(-2.1, 2.5) : std::pair(-1.0, 1.0);
  return {0, 1};
}

}  // namespace mpconvert
