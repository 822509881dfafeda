#include "calibration/layer_inputs.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "calibration/statistics.h"
#include "core/log.h"
#include "core/random.h"

namespace mpconvert {
namespace {

// The size of a subset of rows: enough to tell correlation from chance.
constexpr int64_t kLeastRows = 1024, kRowsPerInput = 12;

// Where a convolution's windows lie along one axis.
struct AxisWindows {
  int64_t size, kernel, stride, dilation, padding, count;
};

std::vector<AxisWindows> find_windows(const Node& node, const Shape& input, const Shape& kernel) {
  const size_t axes = kernel.size() - 2;
  const Shape strides = node.integers("strides", Shape(axes, 1)),
              dilations = node.integers("dilations", Shape(axes, 1));
  const Shape pads = node.integers("pads", Shape(2 * axes, 0));
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  std::vector<AxisWindows> windows;
  for (size_t axis = 0; axis < axes; ++axis) {
    AxisWindows window{input.at(axis + 2), kernel[axis + 2], strides.at(axis), dilations.at(axis), pads.at(axis), 0};
    const int64_t span = (window.kernel - 1) * window.dilation + 1;
    int64_t padding = pads[axis] + pads.at(axis + axes);
    if (auto_pad.starts_with("SAME")) {
      padding = std::max<int64_t>(0, (window.size - 1) / window.stride * window.stride + span - window.size);
      window.padding = (padding + (auto_pad == "SAME_LOWER" ? 1 : 0)) / 2;
    }
    window.count = std::max<int64_t>(0, (window.size + padding - span) / window.stride + 1);
    windows.push_back(window);
  }
  return windows;
}

// Up to `wanted` of `count` positions, one from each even stretch.
std::vector<int64_t> spread_positions(int64_t count, int64_t wanted, Random& random) {
  std::vector<int64_t> positions(std::min(count, wanted));
  const auto parts = static_cast<int64_t>(positions.size());
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t begin = count * part / parts, end = count * (part + 1) / parts;
    positions[part] = begin + static_cast<int64_t>(random.below(end - begin));
  }
  return positions;
}

void append_patches(const LinearLayer& layer, const Tensor& input, int64_t wanted, Random& random,
                    std::vector<float>& rows) {
  const std::vector<AxisWindows> windows =
      find_windows(*layer.node, input.shape(), layer.weight->constant->constant->shape());
  const int64_t channels = input.dim(1), plane = input.size() / (input.dim(0) * channels);
  int64_t count = input.dim(0);
  for (const AxisWindows& window : windows) count *= window.count;
  for (int64_t position : spread_positions(count, wanted, random)) {
    Shape starts(windows.size());
    for (size_t axis = windows.size(); axis-- > 0; position /= windows[axis].count) {
      starts[axis] = position % windows[axis].count * windows[axis].stride - windows[axis].padding;
    }
    Shape offsets{0};  // of each tap in a plane; negative in the padding
    for (size_t axis = 0; axis < windows.size(); ++axis) {
      const AxisWindows& window = windows[axis];
      Shape finer;
      for (const int64_t offset : offsets) {
        for (int64_t tap = 0; tap < window.kernel; ++tap) {
          const int64_t at = starts[axis] + tap * window.dilation;
          finer.push_back(offset < 0 || at < 0 || at >= window.size ? -1 : offset * window.size + at);
        }
      }
      offsets = std::move(finer);
    }
    const float* source = input.data<float>() + position * channels * plane;
    for (int64_t channel = 0; channel < channels; ++channel, source += plane) {
      for (const int64_t offset : offsets) rows.push_back(offset < 0 ? 0 : source[offset]);
    }
  }
}

void append_rows(const LinearLayer& layer, const Tensor& input, int64_t wanted, Random& random,
                 std::vector<float>& rows) {
  const int64_t width = layer.weight->matrix.columns(), count = input.size() / width;
  const bool transposed = layer.node->integer("transA", 0) != 0;
  const float* source = input.data<float>();
  for (const int64_t row : spread_positions(count, wanted, random)) {
    for (int64_t k = 0; k < width; ++k) rows.push_back(source[transposed ? k * count + row : row * width + k]);
  }
}

// The layers that one pass over the samples observes.
class Batch : public Observer {
 public:
  Batch(const HessianSettings& settings, size_t samples)
      : settings_(settings), samples_(static_cast<int64_t>(samples)) {}

  // False if the layer does not fit in the memory that is left.
  bool admit(const ObservedLayer& layer, size_t index) {
    const LinearLayer& linear = layer.linear;
    const WeightMatrix& matrix = linear.weight->matrix;
    const auto reads_rows = [](const LinearLayer& reader) {
      return !reader.is_convolution() && !reader.node->has("transA");
    };
    const auto [first, last] = readers_.equal_range(linear.node->input(0));
    for (auto reader = first; reader != last; ++reader) {
      Input& input = inputs_[reader->second];
      const ObservedLayer& other = *input.layer;
      const bool has_same_inputs =
          other.linear.node->input(0) == linear.node->input(0) && other.other_inputs == layer.other_inputs;
      if (!has_same_inputs || !reads_rows(linear) || !reads_rows(other.linear)) continue;
      input.last_layer = index;
      layers_.emplace_back(index, reader->second);
      return true;
    }
    bytes_ += matrix.groups * Hessian::bytes_needed(matrix.columns(), settings_.widest_segment);
    if (!inputs_.empty() && bytes_ > cache_limit() / 2) return false;
    readers_.emplace(linear.node->input(0), inputs_.size());
    for (const Value* value : layer.other_inputs) readers_.emplace(value, inputs_.size());
    layers_.emplace_back(index, inputs_.size());
    inputs_.push_back({&layer, index, std::vector(matrix.groups, Hessian(matrix.columns(), settings_.widest_segment)),
                       Random(index)});
    return true;
  }

  bool watches(const Value& value) const { return readers_.contains(&value); }

  void on_value(const Value& value, const Tensor& tensor) override {
    const auto [first, last] = readers_.equal_range(&value);
    for (auto reader = first; reader != last && tensor.size() > 0; ++reader) add(inputs_[reader->second], tensor);
  }

  void finish(FunctionRef<void(size_t, std::span<const Hessian>)> use) {
    for (const auto& [index, place] : layers_) {
      Input& input = inputs_[place];
      if (input.groups[0].rows() == 0) continue;
      if (!std::exchange(input.is_factorized, true)) {
        for (Hessian& hessian : input.groups) hessian.factorize(input.layer->input_noise);
      }
      use(index, input.groups);
      if (index == input.last_layer) input.groups.clear();
    }
  }

 private:
  // MatMuls that read the same value share one.
  struct Input {
    const ObservedLayer* layer;
    size_t last_layer;
    std::vector<Hessian> groups;
    Random random;
    bool is_factorized = false;
  };

  void add(Input& input, const Tensor& tensor) const {
    const LinearLayer& layer = input.layer->linear;
    const WeightMatrix& matrix = layer.weight->matrix;
    // The interpreter reports a misfit when it gets to the node.
    if (layer.is_convolution() && (tensor.rank() < 3 || tensor.dim(1) != matrix.inputs())) return;
    const int64_t subset = std::max(kLeastRows, kRowsPerInput * std::min(settings_.widest_segment, matrix.columns()));
    const int64_t wanted = settings_.all_rows && !layer.is_convolution() ? tensor.size() : subset / samples_ + 1;
    std::vector<float> rows;
    (layer.is_convolution() ? append_patches : append_rows)(layer, tensor, wanted, input.random, rows);
    if (!std::ranges::all_of(rows, [](float element) { return std::abs(element) < kMaskMagnitude; })) return;
    for (int64_t row = 0; row * matrix.columns() < std::ssize(rows); ++row) {
      input.groups[row % matrix.groups].add(&rows[row * matrix.columns()]);
    }
  }

  const HessianSettings& settings_;
  int64_t samples_;
  std::multimap<const Value*, size_t> readers_;
  std::vector<Input> inputs_;
  std::vector<std::pair<size_t, size_t>> layers_;  // each with its place in inputs_
  size_t bytes_ = 0;
};

}  // namespace

bool can_collect_hessian(const LinearLayer& linear) {
  return linear.has_plain_weight() && !linear.node->is("ConvTranspose");
}

void collect_hessians(const Model& model, const std::vector<ObservedLayer>& layers, const HessianSettings& settings,
                      const Dataset& samples, const RunSettings& run, WorkCuts& cuts,
                      FunctionRef<void(size_t, std::span<const Hessian>)> use) {
  const std::vector<size_t> chosen = choose_indices(samples.size(), settings.most_samples, run.seed);
  std::unordered_map<const Node*, size_t> positions;
  for (const Node* node : model.graph->nodes()) positions.emplace(node, positions.size());
  Progress progress("fitting weights", std::ssize(layers));
  for (size_t next = 0; next < layers.size() && cuts.allows(Cut::hessians, next);) {
    Batch batch(settings, chosen.size());
    while (next < cuts.allowed(Cut::hessians, layers.size()) && batch.admit(layers[next], next)) ++next;
    const Node* last = layers[next - 1].linear.node;
    while (last->graph().parent()) last = last->graph().parent();
    {
      const Interpreter interpreter(model, run, [&](const Value& value) { return batch.watches(value); });
      // One sample after another, since sums of floats depend on their order.
      for (const size_t index : chosen) {
        Frame frame = interpreter.start(samples.load(index), &batch, index);
        interpreter.advance(frame, positions.at(last) + 1, &batch);
      }
    }
    batch.finish([&](size_t index, std::span<const Hessian> groups) {
      use(index, groups);
      progress.advance();
    });
  }
}

}  // namespace mpconvert
