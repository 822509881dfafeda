#include "data/long_stream.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "core/cast.h"
#include "core/compute_budget.h"
#include "core/error.h"
#include "core/log.h"
#include "core/random.h"
#include "data/stream.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// A quarter of a stage is held out, and 16 steps give a usable interval.
constexpr size_t kStageSteps = 64;
// Enough to fill the states that start at zero, before their memory is measured.
constexpr size_t kWarmUpSteps = 8;
constexpr size_t kMostLongStreamBytes = 256 << 20;

struct StepResult {
  Feed states;
  std::vector<Tensor> products;  // the other float outputs; without any, the states
};

// Follows a slightly disturbed copy of the states. Errors build up for as long as such a disturbance shows.
class Disturbance {
 public:
  explicit Disturbance(const Feed& undisturbed) : states(undisturbed) {
    Random random(0);
    for (auto& [name, tensor] : states) {
      if (!is_float(tensor.dtype()) || tensor.size() == 0) continue;
      // Small enough to act linearly, and far above the type's own rounding.
      const double size = is_half(tensor.dtype()) ? 0x1p-5 : 0x1p-10;
      const double amplitude = size * std::sqrt(power_of(tensor) / static_cast<double>(tensor.size()));
      std::vector<float> elements = to_floats(tensor);
      for (float& element : elements) element += static_cast<float>(amplitude * random.normal());
      tensor = cast(Tensor::from(tensor.shape(), elements), tensor.dtype());
    }
    first_size_ = distance_from(undisturbed);
  }

  void follow(const StepResult& own, const StepResult& undisturbed) {
    states = own.states;
    effects_.resize(own.products.size());
    for (size_t at = 0; at < effects_.size(); ++at)
      effects_[at].push_back(power_of_difference(own.products[at], undisturbed.products.at(at)));
  }

  // Once its effect has fallen by 30 dB, a steady error has built up to within 0.3 dB of its limit.
  bool is_forgotten() const {
    constexpr int64_t kWindow = 16;  // steps, as one may be silent
    return std::ranges::all_of(effects_, [&](const std::vector<double>& effect) {
      return std::ssize(effect) >= 2 * kWindow &&
             std::accumulate(effect.end() - kWindow, effect.end(), 0.0) <=
                 1e-3 * std::accumulate(effect.begin(), effect.begin() + kWindow, 0.0);
    });
  }

  // By 40 dB. Soon fp32's own rounding would part two runs, and no conversion could follow.
  bool has_exploded(const Feed& undisturbed) const { return !(distance_from(undisturbed) <= 1e4 * first_size_); }

  Feed states;

 private:
  double distance_from(const Feed& undisturbed) const {
    double power = 0;
    for (const auto& [name, tensor] : states) power += power_of_difference(tensor, undisturbed.at(name));
    return power;
  }

  double first_size_ = 0;
  std::vector<std::vector<double>> effects_;  // on each product, at each step
};

// Infinite if an element is not finite.
float peak_of(const Tensor& tensor) {
  float peak = 0;
  for (const float element : to_floats(tensor))
    peak = std::isnan(element) ? INFINITY : std::max(peak, std::abs(element));
  return peak;
}

bool has_shapes_of(const Feed& feed, const Feed& states) {
  return std::ranges::all_of(states, [&](const auto& entry) {
    return feed.contains(entry.first) && feed.at(entry.first).shape() == entry.second.shape();
  });
}

class NamedSteps : public DatasetView {
 public:
  using DatasetView::DatasetView;
  std::string name(size_t index) const override {
    return cat(inner_->name(index), ", as step ", index, " of a stream");
  }
};

class StreamPlayer {
 public:
  StreamPlayer(const DatasetPtr& samples, const Model& model, const std::vector<ModelInput>& inputs)
      : model_(model), inputs_(inputs), samples_(cached(samples, kMostLongStreamBytes)), interpreter_(model) {}

  // Null if not even a short stream can be made.
  std::shared_ptr<const LongStream> play(size_t most_steps) {
    try {
      choose_samples(most_steps / 2);
      if (!pass_.empty()) run(most_steps);
    } catch (const InputError& error) {
      stream_.why_short = cat("the original fails after it: ", error.what());
    }
    const size_t length = states_.size(), pass = std::min(pass_.size(), length);
    if (length <= kWarmUpSteps) return nullptr;
    stream_.samples.resize(length);
    const size_t late = length - std::min(std::max(pass, kStageSteps), length / 2 + pass / 2);
    // Samples that are a stream already are judged as one.
    if (!samples_->step(0).stream) {
      if (recorded_ > kWarmUpSteps) stream_.stages.push_back({0, std::min(recorded_, length), true});
      if (pass >= kStageSteps && recorded_ < pass && late > 0) stream_.stages.push_back({0, pass});
    }
    stream_.stages.push_back({late, length});
    stream_.steps = std::make_shared<Stream>(std::make_shared<NamedSteps>(subset(samples_, stream_.samples)), inputs_,
                                             std::move(states_));
    return std::make_shared<const LongStream>(std::move(stream_));
  }

 private:
  StepResult step(size_t sample, const Feed& states, size_t index) const {
    const std::vector<Datum> outputs = interpreter_.run(frames_.load_with(sample, states), nullptr, index);
    StepResult result{frames_.next_states(model_, outputs)};
    for (size_t at = 0; at < outputs.size(); ++at) {
      const bool is_state =
          std::ranges::count(inputs_, model_.graph->outputs()[at]->name, &ModelInput::carried_from) > 0;
      if (!is_state && is_float(outputs[at].tensor.dtype())) result.products.push_back(outputs[at].tensor);
    }
    if (result.products.empty())
      std::ranges::copy(result.states | std::views::values, std::back_inserter(result.products));
    return result;
  }

  // Whether the sample has these very states, as far as another runtime in fp16 would record them.
  bool was_recorded_with(size_t sample, const Feed& states) const {
    const Feed feed = samples_->load(sample);
    return std::ranges::all_of(states, [&](const auto& entry) {
      return power_of_difference(feed.at(entry.first), entry.second) <= 1e-4 * power_of(entry.second);
    });
  }

  // Those whose states have the shapes that the first one hands on.
  void choose_samples(size_t most) {
    const Feed states = step(0, {}, 0).states;
    for (size_t sample = 0; sample < std::min(samples_->size(), most); ++sample) {
      const Feed feed = samples_->load(sample);
      if (!has_shapes_of(feed, states)) continue;
      pass_.push_back(sample);
      for (const auto& [name, tensor] : states) peaks_[name] = std::max(peaks_[name], peak_of(feed.at(name)));
    }
  }

  // Each later pass starts elsewhere, so that the states don't resonate with a period.
  size_t sample_at(size_t index) const {
    const size_t lap = index / pass_.size(), start = lap == 0 ? 0 : Random(lap).below(pass_.size());
    return index == 0 ? 0 : pass_[(start + index) % pass_.size()];
  }

  bool outgrows_samples(const Feed& states) const {
    constexpr float kRoom = 1.25;  // what calibrated ranges usually have to spare
    return std::ranges::any_of(states, [&](const auto& entry) {
      return is_float(entry.second.dtype()) && peak_of(entry.second) > kRoom * peaks_.at(entry.first);
    });
  }

  void run(size_t most_steps) {
    Progress progress("streaming", static_cast<int64_t>(most_steps));
    std::optional<Disturbance> disturbance;
    stream_.why_short = "its states remember for longer";
    Feed states;
    size_t bytes = 0;
    for (size_t index = 0; index < most_steps && bytes < kMostLongStreamBytes; ++index, progress.advance()) {
      if (ComputeBudget::is_out_of_time()) return;
      const size_t sample = stream_.samples.emplace_back(sample_at(index));
      if (index == recorded_ && index < pass_.size() && was_recorded_with(sample, states)) ++recorded_;
      const StepResult result = step(sample, states, index);
      const Feed& next = result.states;
      const bool is_finite =
          std::ranges::none_of(next, [](const auto& own) { return std::isinf(peak_of(own.second)); });
      if (disturbance) disturbance->follow(step(sample, disturbance->states, index), result);
      if (!is_finite || !has_shapes_of(next, states) || (disturbance && disturbance->has_exploded(next))) {
        stream_.why_short = "the original's own states are unstable";
        return;
      }
      if (outgrows_samples(states)) stream_.beyond_samples.push_back(index);
      for (const auto& [name, tensor] : next) bytes += tensor.byte_size();
      states_.push_back(std::exchange(states, next));
      if (index == kWarmUpSteps) {
        disturbance.emplace(states);
      } else if (disturbance && disturbance->is_forgotten()) {
        disturbance.reset();
        stream_.why_short.clear();
        most_steps = std::min(most_steps, index + std::max(pass_.size(), kStageSteps));
      }
    }
  }

  const Model& model_;
  const std::vector<ModelInput>& inputs_;
  const DatasetPtr samples_;
  const Stream frames_{samples_, inputs_, {}};
  const Interpreter interpreter_;
  std::vector<size_t> pass_;            // the samples that are played
  std::map<std::string, float> peaks_;  // of the states in those samples
  std::vector<Feed> states_;            // before each step
  size_t recorded_ = 0;                 // how many of the first steps are as the samples have them
  LongStream stream_;
};

class InLongStream : public DatasetView {
 public:
  InLongStream(DatasetPtr samples, std::shared_ptr<const LongStream> stream)
      : DatasetView(std::move(samples)), stream_(std::move(stream)) {}
  StreamStep step(size_t index) const override { return {inner_->step(index).stream, index, stream_.get()}; }

 private:
  std::shared_ptr<const LongStream> stream_;
};

class WithSteps : public Dataset {
 public:
  WithSteps(DatasetPtr samples, DatasetPtr steps) : samples_(std::move(samples)), steps_(std::move(steps)) {}
  size_t size() const override { return samples_->size() + steps_->size(); }
  Feed load(size_t index) const override { return part(index).load(place(index)); }
  std::string name(size_t index) const override { return part(index).name(place(index)); }
  std::vector<int64_t> labels(size_t index) const override { return part(index).labels(place(index)); }
  std::vector<RowOrigin> origins(size_t index) const override { return part(index).origins(place(index)); }
  const Scene* scene(size_t index) const override { return part(index).scene(place(index)); }

 private:
  const Dataset& part(size_t index) const { return index < samples_->size() ? *samples_ : *steps_; }
  size_t place(size_t index) const { return index < samples_->size() ? index : index - samples_->size(); }

  DatasetPtr samples_, steps_;
};

}  // namespace

std::vector<size_t> LongStream::judged_steps() const {
  std::vector<size_t> judged;
  for (size_t step = 0; step < samples.size(); ++step) {
    if (std::ranges::any_of(stages, [&](const auto& stage) { return step >= stage.begin && step < stage.end; }))
      judged.push_back(step);
  }
  return judged;
}

DatasetPtr with_long_stream(DatasetPtr samples, const Model& model, const std::vector<ModelInput>& inputs,
                            size_t most_steps) {
  if (std::ranges::all_of(inputs, [](const ModelInput& input) { return input.carried_from.empty(); })) return samples;
  const std::shared_ptr<const LongStream> stream = StreamPlayer(samples, model, inputs).play(most_steps);
  return stream ? std::make_shared<InLongStream>(std::move(samples), stream) : samples;
}

const LongStream* long_stream_of(const Dataset& samples) {
  for (size_t index = 0; index < samples.size(); ++index) {
    if (const LongStream* stream = samples.step(index).long_stream) return stream;
  }
  return nullptr;
}

std::vector<size_t> steps_playing(const Dataset& dataset, const std::vector<size_t>& samples,
                                  const std::vector<size_t>& steps) {
  const LongStream* stream = long_stream_of(dataset);
  std::set<size_t> played;
  for (const size_t sample : samples) {
    if (const StreamStep step = dataset.step(sample); step.long_stream == stream) played.insert(step.index);
  }
  std::vector<size_t> found;
  std::ranges::copy_if(steps, std::back_inserter(found),
                       [&](size_t step) { return played.contains(stream->samples[step]); });
  return found;
}

DatasetPtr with_grown_states(DatasetPtr samples) {
  constexpr size_t kLeastSteps = 4, kSamplesPerStep = 4;
  const LongStream* stream = long_stream_of(*samples);
  if (!stream) return samples;
  std::vector<size_t> grown =
      steps_playing(*samples, choose_indices(samples->size(), samples->size(), 0), stream->beyond_samples);
  if (grown.empty()) return samples;
  // Evenly spaced, and ending with the last, in which a state that never stops growing is largest.
  const size_t count = std::min(grown.size(), std::max(kLeastSteps, samples->size() / kSamplesPerStep));
  for (size_t at = 0; at < count; ++at) grown[at] = grown[((at + 1) * grown.size() / count) - 1];
  grown.resize(count);
  return std::make_shared<WithSteps>(samples, subset(stream->steps, std::move(grown)));
}

}  // namespace mpconvert
