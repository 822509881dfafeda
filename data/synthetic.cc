// Made-up samples: values that suit each input's role.
#include <algorithm>

#include "core/cast.h"
#include "core/error.h"
#include "core/log.h"
#include "core/random.h"
#include "core/string_tensor.h"
#include "data/dataset.h"
#include "data/fill_inputs.h"
#include "data/stored_array.h"
#include "data/synthetic_shapes.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// Patches of colour at all scales, with a little grain: like photographs, it has flat areas, edges and few extremes.
void paint(std::span<double> out, const Shape& shape, double darkest, double brightest, Random& random) {
  const bool channels_last = shape[3] <= 4 && shape[1] > 4;
  const int64_t channels = shape[channels_last ? 3 : 1];
  const int64_t height = shape[channels_last ? 1 : 2], width = shape[channels_last ? 2 : 3];
  constexpr int kPatches = 200;
  for (int64_t image = 0; image < shape[0]; ++image) {
    double* pixels = out.data() + image * channels * height * width;
    for (int patch = 0; patch < kPatches; ++patch) {
      const auto extent = [&](int64_t side) {
        const double share = patch == 0 ? 1 : (0.3 + 0.7 * random.uniform()) / std::sqrt(patch);
        const auto length = std::max<int64_t>(1, std::llround(share * static_cast<double>(side)));
        const auto begin = static_cast<int64_t>(random.below(side - length + 1));
        return std::pair(begin, begin + length);
      };
      const auto [top, bottom] = extent(height);
      const auto [left, right] = extent(width);
      const double grey = random.uniform();
      for (int64_t channel = 0; channel < channels; ++channel) {
        const double level = grey + 0.1 * random.normal();
        for (int64_t y = top; y < bottom; ++y) {
          for (int64_t x = left; x < right; ++x) {
            pixels[channels_last ? (y * width + x) * channels + channel : (channel * height + y) * width + x] = level;
          }
        }
      }
    }
  }
  for (double& pixel : out) {
    pixel = darkest + (brightest - darkest) * std::clamp(pixel + 0.06 * (random.uniform() - 0.5), 0.0, 1.0);
  }
}

// A voiced tone with harmonics, over noise.
void sound(std::span<double> out, Random& random) {
  const double pitch = 0.04 + 0.1 * random.uniform(), loudness = 0.1 + 0.2 * random.uniform();
  for (size_t i = 0; i < out.size(); ++i) {
    const double phase = pitch * static_cast<double>(i);
    out[i] = loudness * (std::sin(phase) + std::sin(2 * phase) / 2 + std::sin(3 * phase) / 3 + 0.1 * random.normal());
  }
}

Tensor words(const Shape& shape, Random& random) {
  constexpr const char* kWords[] = {"a", "the", "cat", "red", "one", "good", "yes", "no"};
  std::vector<std::string> strings(element_count(shape));
  for (std::string& word : strings) word = kWords[random.below(std::size(kWords))];
  return string_tensor(shape, strings);
}

class SyntheticDataset : public Dataset {
 public:
  SyntheticDataset(std::vector<ModelInput> inputs, SyntheticShapes shapes, const SyntheticSettings& settings)
      : inputs_(std::move(inputs)), shapes_(std::move(shapes)), count_(settings.count), seed_(settings.seed) {}

  size_t size() const override { return inputs_.empty() ? 1 : count_; }
  std::string name(size_t index) const override { return cat("synthetic sample ", index); }

  Feed load(size_t index) const override {
    Feed feed;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Shape& shape = shapes_.shapes[i];
      if (inputs_[i].constant || inputs_[i].has_default) continue;
      if (storage_bytes(DType::fp64, element_count(shape)) > 2 * kMaxSampleBytes) {
        throw InputError("input ", quote(inputs_[i].name), " of shape ", shape, " exceeds the limit of ",
                         byte_count(kMaxSampleBytes), " for a sample");
      }
      Random random(seed_of(mix(seed_, index), inputs_[i].name));
      if (inputs_[i].dtype() == DType::string) {
        feed[inputs_[i].name] = words(shape, random);
        continue;
      }
      Tensor values(DType::fp64, shape);
      if (values.size() > 0) fill(values, inputs_[i], index, random);
      feed[inputs_[i].name] = cast(values, inputs_[i].dtype());
    }
    fill_inputs(feed, inputs_);
    return feed;
  }

 private:
  void fill(Tensor& tensor, const ModelInput& input, size_t sample, Random& random) const {
    const std::span<double> out = tensor.mutable_values<double>();
    const int64_t row = tensor.rank() > 0 ? tensor.dim(-1) : 1;
    const auto each = [&](FunctionRef<double(int64_t)> value) {
      for (int64_t i = 0; i < tensor.size(); ++i) out[i] = value(i);
    };
    const double top = std::min(info(input.dtype()).highest, static_cast<double>(input.limit - 1));
    switch (input.role) {
      case InputRole::picture:
        if (is_float(input.dtype())) return paint(out, tensor.shape(), input.darkest, input.brightest, random);
        return paint(out, tensor.shape(), input.dtype() == DType::int8 ? -128 : 0,
                     input.dtype() == DType::int8 ? 127 : 255, random);
      case InputRole::waveform:
        return sound(out, random);
      case InputRole::state:
      case InputRole::cache:
        return each([&](int64_t) { return 0.5 * random.normal(); });
      case InputRole::positive:
        return each([&](int64_t) { return 1 + (tensor.size() > 1 ? 2 * random.uniform() : 0); });
      case InputRole::fraction:
        return each([&](int64_t) { return 0.05 + 0.9 * random.uniform(); });
      case InputRole::index:
        // Tables of a few rows hold token types, which start with a run of zeros.
        if (input.limit <= 2) return each([&](int64_t i) { return top > 0 && sample % 2 && i % row > row / 2; });
        return each([&](int64_t) { return std::floor(random.uniform() * (top + 1)); });
      case InputRole::position:
        return each([&](int64_t i) {
          const auto position = static_cast<double>(shapes_.past + i % row);
          return input.limit > 0 ? std::min(position, top) : position;
        });
      case InputRole::mask:
        // Every second sample ends in padding, so that masking constants take part.
        return each([&](int64_t i) { return sample % 2 == 0 || i % row < row - row / 4; });
      case InputRole::choice:
        return each([&](int64_t) { return input.values[sample % input.values.size()]; });
      case InputRole::sizes:
        return each([&](int64_t i) { return input.values.size() == out.size() ? input.values[i] : 2; });
      case InputRole::lengths:
        return each([&](int64_t) { return static_cast<double>(shapes_.length); });
      case InputRole::signal:
        return each([&](int64_t) { return plain_value(input.dtype(), tensor.size() == 1, sample, random); });
    }
  }

  double plain_value(DType dtype, bool is_single, size_t sample, Random& random) const {
    // A switch takes both ways in turn; a decoder's must agree with its cache.
    if (dtype == DType::boolean && is_single) return shapes_.past > 0 || sample % 2 == 0;
    if (dtype == DType::boolean) return static_cast<double>(random.below(2));
    if (is_single) return 1;
    if (is_float(dtype)) return random.normal();
    return static_cast<double>(random.below(dtype == DType::uint8 ? 256 : 2));
  }

  std::vector<ModelInput> inputs_;
  SyntheticShapes shapes_;
  size_t count_;
  uint64_t seed_;
};

// A trial run of a large model costs real time, and language models take any number of tokens.
bool is_worth_trying(const Model& model, const std::vector<ModelInput>& inputs,
                     const std::vector<SyntheticShapes>& guesses) {
  if (guesses.size() == 1) return false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool varies = guesses[0].shapes[i] != guesses[1].shapes[i];
    if (varies && is_float(inputs[i].dtype()) && inputs[i].role != InputRole::mask) return true;
  }
  size_t bytes = 0;
  for (const Value* constant : model.graph->constants()) bytes += constant->constant->byte_size();
  return bytes < 32 << 20;
}

}  // namespace

DatasetPtr synthetic_dataset(const Model& model, const SyntheticSettings& settings, const InputSettings& given) {
  if (settings.count < 1) throw InputError("--synthetic needs at least one sample");
  const std::vector<ModelInput> inputs = describe_inputs(model, given);
  const std::vector<SyntheticShapes> guesses = guess_shapes(inputs, settings);
  if (is_worth_trying(model, inputs, guesses) && find_unsupported(model).empty()) {
    const Interpreter interpreter(model);
    for (const SyntheticShapes& guess : guesses) {
      auto dataset = std::make_shared<SyntheticDataset>(inputs, guess, settings);
      try {
        interpreter.run(dataset->load(0));
        return dataset;
      } catch (const InputError& error) {
        log_detail(cat("the model rejects a guess at its input sizes: ", error.what()));
      }
    }
  }
  return std::make_shared<SyntheticDataset>(inputs, guesses[0], settings);
}

}  // namespace mpconvert
