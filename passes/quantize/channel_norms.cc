#include "passes/quantize/channel_norms.h"

#include <algorithm>

#include "core/cast.h"
#include "graph/edit.h"
#include "passes/quantize/grid.h"
#include "passes/simplify/patterns.h"

namespace mpconvert {
namespace {

// 25 dB: one layer at this level takes a third of the noise that the default budget of 20 dB allows.
constexpr double kMostNoise = 3.2e-3;

// Whether these axes, which reach the last, leave out the channels.
bool is_spatial(const Value& input, int64_t first_axis) {
  return first_axis > 1 || (first_axis < 0 && input.type.shape && first_axis + std::ssize(*input.type.shape) > 1);
}

std::vector<double> filter_energies(const WeightOperand& weight) {
  const std::vector<float> taps = to_floats(weight.constant->constant->load());
  const WeightMatrix& matrix = weight.matrix;
  std::vector<double> energies(matrix.outputs());
  for (int64_t channel = 0; channel < matrix.channels; ++channel) {
    for (int64_t column = 0; column < matrix.columns(); ++column) {
      const double tap = taps[matrix.offset(channel, column)];
      energies[matrix.output_of(channel, column)] += tap * tap;
    }
  }
  return energies;
}

}  // namespace

ChannelNorms::ChannelNorms(const Model& model, const ModelStatistics* statistics) : statistics_(statistics) {
  if (!statistics) return;
  for (const Pattern& pattern : find_patterns(*model.graph)) {
    if (!pattern.is_normalization() || !is_spatial(*pattern.input, pattern.axes.front())) continue;
    written_out_[pattern.input] = {0, scalar_constant(pattern.epsilon).value_or(0)};
  }
}

// PyTorch's GroupNorm is a Reshape to [N, groups, -1] and an InstanceNormalization.
std::optional<ChannelNorms::Norm> ChannelNorms::norm_after(const Value& result) const {
  if (const auto found = written_out_.find(&result); found != written_out_.end()) return found->second;
  for (const Use& use : result.uses()) {
    const Node& node = *use.node;
    if (use.index != 0) continue;
    if (has_trait(node, kScaleInvariant)) {
      const double epsilon = node.real("epsilon", 1e-5F);
      if (node.is("GroupNormalization")) return Norm{node.integer("num_groups", 0), epsilon};
      if (!has_trait(node, kRowGain)) return Norm{node.constant_input(1) ? node.constant_input(1)->size() : 0, epsilon};
      if (is_spatial(result, node.integer("axis", -1))) return Norm{0, epsilon};
    }
    if (const auto norm = has_trait(node, kReshapes) ? norm_after(*node.output()) : std::nullopt) return norm;
  }
  return std::nullopt;
}

ChannelNorms::Verdict ChannelNorms::drowns(const LinearLayer& linear, DType format, const Plan& plan) const {
  const Value& result = *linear.node->output();
  const TensorStatistics* seen = statistics_ ? statistics_->find(result.name) : nullptr;
  if (!linear.is_convolution() || !linear.weight || !seen || seen->channel_axis() != 1) return {};
  const std::optional<Norm> norm = norm_after(result);
  if (!norm) return {};
  const std::vector<double> means = seen->channel_means(), powers = seen->channel_mean_squares();
  const std::vector<double> energies = filter_energies(*linear.weight);
  const int64_t channels = std::ssize(means), groups = norm->groups > 0 ? norm->groups : channels;
  if (channels == 0 || channels % groups != 0 || energies.size() != means.size()) return {};

  // The power after the normalization of unit noise on the input and on the result, and that of the signal.
  double input_gain = 0, result_gain = 0, signal = 0;
  for (int64_t first = 0, size = channels / groups; first < channels; first += size) {
    double mean = 0, power = 0, energy = 0;
    for (int64_t channel = first; channel < first + size; ++channel) {
      mean += means[channel] / static_cast<double>(size);
      power += powers[channel] / static_cast<double>(size);
      energy += energies[channel] / static_cast<double>(size);
    }
    const double variance = power - mean * mean;
    if (variance <= 0) continue;  // a constant is rounded to a constant
    input_gain += energy / (variance + norm->epsilon);
    result_gain += 1 / (variance + norm->epsilon);
    signal += variance / (variance + norm->epsilon);
  }
  const auto is_too_coarse = [&](const Value& value, double gain) {
    const std::optional<Grid> grid = planned_grid(value, format, plan);
    return grid && gain * rounding_noise(*grid) > kMostNoise * signal;
  };
  return {is_too_coarse(*linear.node->input(0), input_gain), is_too_coarse(result, result_gain)};
}

}  // namespace mpconvert
