#include "calibration/statistics.h"

#include <algorithm>
#include <cfloat>

#include "calibration/statistics_state.h"
#include "core/parallel.h"

namespace mpconvert {
namespace {

// The smallest masks in use are -1e4, with a score added. They count as masks only if no other value comes near.
constexpr float kSmallMaskFloor = -5e3F, kLargestBesideSmallMasks = 2e3F;
constexpr int64_t kGrain = 1 << 14;

// The parts are the same for any number of threads, and so is the rounding of their sums.
std::vector<Summary> summarize_chunks(std::span<const float> values, float floor) {
  const auto size = static_cast<int64_t>(values.size());
  std::vector<Summary> chunks((size + kGrain - 1) / kGrain);
  parallel_for(static_cast<int64_t>(chunks.size()), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      chunks[i] = summarize(values.subspan(i * kGrain, std::min(kGrain, size - i * kGrain)), floor);
    }
  });
  return chunks;
}

std::vector<Summary> summarize_channels(const Tensor& tensor, int64_t axis, float floor) {
  const auto values = tensor.values<float>();
  const int64_t count = tensor.dim(axis);
  const int64_t inner = element_count(std::span(tensor.shape()).subspan(axis + 1));
  const int64_t outer = tensor.size() / count / inner;
  std::vector<Summary> channels(count);
  parallel_for(count, kGrain / (outer * inner), [&](int64_t begin, int64_t end) {
    if (inner == 1) {
      return summarize_columns(&values[begin], outer, count, floor, std::span(channels).subspan(begin, end - begin));
    }
    for (int64_t row = 0; row < outer; ++row) {
      for (int64_t channel = begin; channel < end; ++channel) {
        channels[channel].add(summarize(values.subspan((row * count + channel) * inner, inner), floor));
      }
    }
  });
  return channels;
}

float magnitude(float min, float max) { return std::max({-min, max, 0.0F}); }

template <class Read>
auto for_each_channel(const std::vector<Moments>& channels, const Read& read) {
  std::vector<decltype(read(Moments()))> results(channels.size());
  std::transform(channels.begin(), channels.end(), results.begin(), read);
  return results;
}

}  // namespace

// Adding 0 turns -0 into 0: of two equal extremes, the order would otherwise pick one.
Moments Moments::of(const Summary& summary) {
  return {summary.min + 0.0F, summary.max + 0.0F, summary.count, ExactSum::of(summary.sum),
          ExactSum::of(summary.square_sum)};
}

void Moments::add(const Moments& other) {
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  count += other.count;
  sum.add(other.sum);
  square_sum.add(other.square_sum);
}

void TensorStatistics::State::add(const Tensor& tensor, const ScanSettings& settings) {
  auto [axis, channels_last, may_hold_masks, with_histogram] = settings;
  if (tensor.size() == 0) return;
  if (axis && (*axis >= tensor.rank() || *axis < -tensor.rank())) axis.reset();
  const auto values = tensor.values<float>();
  std::vector<Summary> parts;
  Summary total;
  float floor = 0;
  const auto summarize_above = [&](float limit) {
    floor = limit;
    parts = axis ? summarize_channels(tensor, (tensor.rank() + (channels_last ? -1 : *axis)) % tensor.rank(), floor)
                 : summarize_chunks(values, floor);
    total = {};
    for (const Summary& part : parts) total.add(part);
  };
  summarize_above(may_hold_masks ? kSmallMaskFloor : -kMaskMagnitude);
  if (may_hold_masks && magnitude(total.min, total.max) > kLargestBesideSmallMasks) summarize_above(-kMaskMagnitude);

  whole.add(Moments::of(total));
  if (with_histogram) zero_count += total.count - histogram.add(values, floor, magnitude(total.min, total.max));
  if (total.count < values.size()) count_left_out(values, floor);
  if (accepts_channels(axis.value_or(0), axis ? parts.size() : 0)) {
    parallel_for(static_cast<int64_t>(channels.size()), 512, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) channels[i].add(Moments::of(parts[i]));
    });
  }
  largest_size = std::max<uint64_t>(largest_size, values.size());
}

void TensorStatistics::State::take_positive_half(const Histogram& input) {
  histogram.raise_exponent(input.exponent());
  zero_count = whole.count;
  for (const Histogram::Entry& entry : input.entries()) {
    if (entry.bin >= Histogram::kBinsPerSign) break;
    histogram.add(entry);
    zero_count -= entry.count;
  }
}

void TensorStatistics::State::count_left_out(std::span<const float> values, float floor) {
  uint64_t nans = 0, infinities = 0, masks = 0;
  float largest = largest_mask;
  for (const float value : values) {
    if (value > floor && value < kMaskMagnitude) continue;
    if (std::fabs(value) <= FLT_MAX) {
      ++masks;
      largest = std::max(largest, std::fabs(value));
    } else {
      ++(std::isnan(value) ? nans : infinities);
    }
  }
  nan_count += nans;
  infinity_count += infinities;
  mask_count += masks;
  largest_mask = largest;
}

bool TensorStatistics::State::accepts_channels(int64_t axis, size_t count) {
  if (largest_size == 0) {
    channel_axis = axis;
    channels.resize(count);
  }
  if (axis != channel_axis || count != channels.size()) channels = {};
  return !channels.empty();
}

void TensorStatistics::State::merge(const State& other) {
  if (other.largest_size == 0) return;
  whole.add(other.whole);
  histogram.merge(other.histogram);
  zero_count += other.zero_count;
  nan_count += other.nan_count;
  infinity_count += other.infinity_count;
  mask_count += other.mask_count;
  largest_mask = std::max(largest_mask, other.largest_mask);
  if (accepts_channels(other.channel_axis, other.channels.size())) {
    for (size_t i = 0; i < channels.size(); ++i) channels[i].add(other.channels[i]);
  }
  largest_size = std::max(largest_size, other.largest_size);
}

TensorStatistics::TensorStatistics() : state_(std::make_unique<State>()) {}
TensorStatistics::TensorStatistics(const TensorStatistics& other) : state_(std::make_unique<State>(*other.state_)) {}
TensorStatistics::~TensorStatistics() = default;

TensorStatistics& TensorStatistics::operator=(const TensorStatistics& other) {
  *state_ = *other.state_;
  return *this;
}

void TensorStatistics::add(const Tensor& tensor, std::optional<int64_t> channel_axis) {
  state_->add(tensor, {channel_axis});
}

void TensorStatistics::merge(const TensorStatistics& other) { state_->merge(*other.state_); }

uint64_t TensorStatistics::count() const { return state_->whole.count; }
uint64_t TensorStatistics::zero_count() const { return state_->zero_count; }
uint64_t TensorStatistics::nan_count() const { return state_->nan_count; }
uint64_t TensorStatistics::infinity_count() const { return state_->infinity_count; }
uint64_t TensorStatistics::mask_count() const { return state_->mask_count; }
uint64_t TensorStatistics::largest_size() const { return state_->largest_size; }
Range TensorStatistics::range() const { return state_->whole.range(); }
float TensorStatistics::max_magnitude() const { return std::fabs(magnitude(range().min, range().max)); }
float TensorStatistics::max_finite_magnitude() const { return std::max(max_magnitude(), state_->largest_mask); }
double TensorStatistics::mean() const { return state_->whole.average(state_->whole.sum); }
double TensorStatistics::mean_square() const { return state_->whole.average(state_->whole.square_sum); }

std::optional<int64_t> TensorStatistics::channel_axis() const {
  return state_->channels.empty() ? std::nullopt : std::optional(state_->channel_axis);
}

std::vector<Range> TensorStatistics::channel_ranges() const {
  return for_each_channel(state_->channels, [](const Moments& channel) { return channel.range(); });
}

std::vector<double> TensorStatistics::channel_means() const {
  return for_each_channel(state_->channels, [](const Moments& channel) { return channel.average(channel.sum); });
}

std::vector<double> TensorStatistics::channel_mean_squares() const {
  return for_each_channel(state_->channels, [](const Moments& channel) { return channel.average(channel.square_sum); });
}

std::vector<HistogramBin> TensorStatistics::histogram() const {
  const Histogram& source = state_->histogram;
  std::vector<HistogramBin> negative, positive;
  for (const auto& [bin, count] : source.entries()) {
    const uint32_t index = bin % Histogram::kBinsPerSign;
    const auto inner = static_cast<float>(source.edge(index)), outer = static_cast<float>(source.edge(index + 1));
    if (bin == index) {
      positive.push_back({inner, outer, count});
    } else {
      negative.push_back({-outer, -inner, count});
    }
  }
  positive.insert(positive.begin(), negative.rbegin(), negative.rend());
  return positive;
}

const TensorStatistics* ModelStatistics::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

void ModelStatistics::widen(const ModelStatistics& stretched) {
  for (const auto& [name, other] : stretched.tensors) {
    TensorStatistics& own = tensors[name];
    const uint64_t size = own.largest_size();
    own.merge(other);
    if (size > 0) own.state().largest_size = size;
  }
}

void ModelStatistics::merge(const ModelStatistics& other) {
  for (const auto& [name, tensor] : other.tensors) tensors[name].merge(tensor);
  for (const auto& [name, work] : other.multiply_adds) multiply_adds[name] += work;
  sample_count += other.sample_count;
}

}  // namespace mpconvert
