// Dividing channel c by s[c] changes two noises in each layer that reads it:
//
//   from the activations:  step(x / s)^2 / 12  x  sum of s[c]^2 |W[:, c]|^2
//   from the weights:      sum over rows of step(W[row] s)^2 / 12  x  sum of E[x[c]^2] / s[c]^2
#include "passes/int8/channel_factors.h"

#include <algorithm>
#include <cmath>

#include "passes/int8/grid.h"
#include "passes/targets.h"

namespace mpconvert {
namespace {

// s = peak^activation / |W[:, c]|^weight. SmoothQuant's are those that sum to 1.
struct Strength {
  double activation, weight;
};
constexpr Strength kStrengths[] = {{0.25, 0}, {0.5, 0}, {0.75, 0}, {1, 0}, {0.5, 0.5}, {0.65, 0.35}, {0.8, 0.2}};

// A channel whose peak matters less than this share of a typical one's is not raised all the way: that would gain
// little, and leave no room for what the samples did not show.
constexpr double kQuietShare = 0.4;
constexpr double kMostRaise = 4096;

// A tensor that is rounded with one step for all its channels.
struct Rounded {
  const std::vector<int>* ids;
  std::vector<Range> ranges;
};

struct Reader {
  const std::vector<int>* ids;
  std::vector<double> powers;  // E[x^2] of each input channel
  int64_t groups;
  std::vector<std::vector<float>> rows;  // the largest tap of each input, for some rows of each group
  double noise_unit;                     // turns step^2 x power into a share of the layer's signal
};

class NoiseModel {
 public:
  NoiseModel(const ChannelGroup& group, const PassSettings& settings)
      : group_(group), settings_(settings), importance_(group.fixed.size()), peaks_(group.fixed.size()) {}

  bool observe(const ModelStatistics& statistics) {
    std::vector<const Value*> seen;
    for (const ChannelGroup::Layer& layer : group_.readers) {
      const Value* input = layer.product.node->input(0);
      const TensorStatistics* known = channel_statistics(statistics, *input, layer);
      if (!known) return false;
      add_reader(layer, known->channel_mean_squares());
      if (std::find(seen.begin(), seen.end(), input) == seen.end()) add_activation(layer.ids, known->channel_ranges());
      seen.push_back(input);
    }
    for (const ChannelGroup::Layer& layer : group_.writers) {
      const Node& node = *layer.product.node;
      const TensorStatistics* known = channel_statistics(statistics, *node.output(), layer);
      // A convolution's result is rounded on its own if it goes into a sum.
      const Node* next = node.output()->sole_reader();
      if (known && node.is("Conv") && next && next->is("Add")) add_activation(layer.ids, known->channel_ranges());
      const TensorStatistics* input = statistics.find(node.input(0)->name);
      if (!settings_.int8.per_channel && input) add_writer(layer, input->mean_square());
    }
    return true;
  }

  double noise(const std::vector<float>& divisors) const {
    const bool symmetric = activation_dtype(settings_) == DType::int8;
    double total = 0;
    for (const Rounded& tensor : rounded_) {
      double low = 0, high = 0, weight = 0;
      for (size_t channel = 0; channel < tensor.ranges.size(); ++channel) {
        const int id = (*tensor.ids)[channel];
        low = std::min<double>(low, tensor.ranges[channel].min / divisors[id]);
        high = std::max<double>(high, tensor.ranges[channel].max / divisors[id]);
        weight += importance_[id] * divisors[id] * divisors[id];
      }
      total += std::pow((symmetric ? 2 * std::max(high, -low) : high - low) / 255, 2) / 12 * weight;
    }
    for (const Reader& reader : readers_) total += weight_noise(reader, divisors);
    return total;
  }

  std::vector<float> divisors(Strength strength) const {
    const size_t count = peaks_.size();
    const double highest = *std::max_element(peaks_.begin(), peaks_.end());
    double typical = 0, mean_importance = 0;
    for (size_t id = 0; id < count; ++id) {
      typical += peaks_[id] * peaks_[id] * importance_[id] / static_cast<double>(count);
      mean_importance += importance_[id] / static_cast<double>(count);
    }
    std::vector<double> raw(count);
    double free_peak = 0, fixed_peak = 0;
    for (size_t id = 0; id < count; ++id) {
      const double importance = std::max(importance_[id], mean_importance * 1e-6);
      const double peak = std::clamp(std::max(peaks_[id], kQuietShare * std::sqrt(typical / importance)),
                                     highest / kMostRaise, highest);
      raw[id] = std::pow(peak, strength.activation) /
                std::pow(std::max(importance, mean_importance * 1e-2), strength.weight / 2);
      if (group_.fixed[id]) {
        fixed_peak = std::max(fixed_peak, peaks_[id]);
      } else {
        free_peak = std::max(free_peak, peaks_[id] / raw[id]);
      }
    }
    // The largest value stays what it was, or comes level with those that can't move.
    const double level = free_peak / (fixed_peak > 0 ? fixed_peak : highest);
    std::vector<float> result(count, 1);
    for (size_t id = 0; id < count; ++id) {
      const auto divisor = static_cast<float>(raw[id] * level);
      if (!group_.fixed[id] && std::isnormal(divisor)) result[id] = divisor;
    }
    return result;
  }

 private:
  static const TensorStatistics* channel_statistics(const ModelStatistics& statistics, const Value& value,
                                                    const ChannelGroup::Layer& layer) {
    const TensorStatistics* known = statistics.find(value.name);
    const bool fits = known && known->channel_axis() == (layer.product.is_convolution() ? 1 : -1) &&
                      known->channel_ranges().size() == layer.ids.size() && known->mask_count() == 0;
    return fits ? known : nullptr;
  }

  void add_activation(const std::vector<int>& ids, const std::vector<Range>& ranges) {
    for (size_t channel = 0; channel < ids.size(); ++channel) {
      peaks_[ids[channel]] = std::max<double>({peaks_[ids[channel]], -ranges[channel].min, ranges[channel].max});
    }
    rounded_.push_back({&ids, ranges});
  }

  // Calls visit(output channel, input channel, largest tap, sum of squared taps) for the rows at the given stride.
  static void scan(const Product& layer, int64_t stride, FunctionRef<void(int64_t, int64_t, float, float)> visit) {
    const LayerAxes axes = layer_axes(layer);
    const Tensor weights = layer.node->constant_input(1)->load();
    for (int64_t a = 0; a < axes.first; a += axes.input_is_first ? 1 : stride) {
      for (int64_t b = 0; b < axes.second; b += axes.input_is_first ? stride : 1) {
        float largest = 0, squares = 0;
        for (const float tap : weights.values<float>().subspan((a * axes.second + b) * axes.taps, axes.taps)) {
          largest = std::max(largest, std::abs(tap));
          squares += tap * tap;
        }
        const int64_t other = axes.second_channel(a, b);
        visit(axes.input_is_first ? other : a, axes.input_is_first ? a : other, largest, squares);
      }
    }
  }

  void add_reader(const ChannelGroup::Layer& layer, const std::vector<double>& powers) {
    constexpr int64_t kEnoughRows = 192;
    const LayerAxes axes = layer_axes(layer.product);
    const int64_t stride = axes.groups > 1 ? 1 : (axes.outputs() + kEnoughRows - 1) / kEnoughRows;
    const int64_t width = axes.inputs() / axes.groups;
    Reader reader{&layer.ids, powers, axes.groups};
    reader.rows.assign((axes.outputs() + stride - 1) / stride, std::vector<float>(width));
    std::vector<double> norms(axes.inputs());
    scan(layer.product, stride, [&](int64_t output, int64_t input, float largest, float squares) {
      reader.rows[output / stride][input % width] = largest;
      norms[input] += squares;
    });
    double signal = 1e-30;
    for (size_t input = 0; input < norms.size(); ++input) signal += norms[input] * powers[input];
    for (size_t input = 0; input < norms.size(); ++input) importance_[layer.ids[input]] += norms[input] / signal;
    // Guarding against saturation costs some codes, and fitting wins back part of the noise.
    const double codes = target_profile(settings_.target).pairing == Pairing::none ? 127 : 100;
    const double left_by_fitting = settings_.int8.optimize_weights ? 0.4 : 1;
    reader.noise_unit = left_by_fitting * static_cast<double>(axes.taps) / (12 * codes * codes * signal);
    readers_.push_back(std::move(reader));
  }

  // With one scale for a whole weight, its rows are rounded just as the channels of an activation are.
  void add_writer(const ChannelGroup::Layer& layer, double input_power) {
    const auto reach =
        static_cast<float>(std::sqrt(input_power * static_cast<double>(layer.product.weight->layout.depth)));
    std::vector<Range> ranges(layer.ids.size());
    scan(layer.product, 1, [&](int64_t output, int64_t, float largest, float) {
      ranges[output].max = std::max(ranges[output].max, largest * reach);
      ranges[output].min = -ranges[output].max;
    });
    rounded_.push_back({&layer.ids, ranges});
  }

  double weight_noise(const Reader& reader, const std::vector<float>& divisors) const {
    const size_t width = reader.rows[0].size(), rows_per_group = reader.rows.size() / reader.groups;
    double own_steps = 0, all_power = 0, largest = 0;
    std::vector<float> factors(width);
    for (int64_t group = 0; group < reader.groups; ++group) {
      double power = 0;
      for (size_t input = 0; input < width; ++input) {
        factors[input] = divisors[(*reader.ids)[group * width + input]];
        power += reader.powers[group * width + input] / (static_cast<double>(factors[input]) * factors[input]);
      }
      for (size_t row = group * rows_per_group; row < (group + 1) * rows_per_group; ++row) {
        float peak = 0;
        for (size_t input = 0; input < width; ++input) peak = std::max(peak, reader.rows[row][input] * factors[input]);
        own_steps += static_cast<double>(peak) * peak * power;
        all_power += power;
        largest = std::max<double>(largest, peak);
      }
    }
    return reader.noise_unit * (settings_.int8.per_channel ? own_steps : largest * largest * all_power);
  }

  const ChannelGroup& group_;
  const PassSettings& settings_;
  std::vector<double> importance_;  // the share of the readers' signal that unit noise in each channel amounts to
  std::vector<double> peaks_;
  std::vector<Rounded> rounded_;
  std::vector<Reader> readers_;
};

}  // namespace

ChannelFactors choose_factors(const ChannelGroup& group, const ModelStatistics& statistics,
                              const PassSettings& settings) {
  ChannelFactors best{std::vector<float>(group.fixed.size(), 1)};
  NoiseModel model(group, settings);
  if (!model.observe(statistics)) return best;
  const double before = model.noise(best.divisors);
  for (const Strength strength : kStrengths) {
    std::vector<float> divisors = model.divisors(strength);
    const double gain_db = 10 * std::log10(before / model.noise(divisors));
    if (std::isfinite(gain_db) && gain_db > best.gain_db) best = {std::move(divisors), gain_db};
  }
  return best;
}

}  // namespace mpconvert
