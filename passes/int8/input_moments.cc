#include "passes/int8/input_moments.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/log.h"
#include "core/parallel.h"
#include "core/random.h"

namespace mpconvert {
namespace {

constexpr size_t kMostSamples = 24;
constexpr int64_t kLeastRows = 1024;
constexpr int64_t kRowsPerColumn = 12;  // of a block: enough to tell correlation from chance

// Where a convolution's windows lie along one axis.
struct Window {
  int64_t size, kernel, stride, dilation, padding, count;
};

std::vector<Window> find_windows(const Node& node, const Shape& input, const Shape& kernel) {
  const size_t axes = kernel.size() - 2;
  const Shape strides = node.integers("strides", Shape(axes, 1)),
              dilations = node.integers("dilations", Shape(axes, 1));
  const Shape pads = node.integers("pads", Shape(2 * axes, 0));
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  std::vector<Window> windows;
  for (size_t axis = 0; axis < axes; ++axis) {
    Window window{input.at(axis + 2), kernel[axis + 2], strides.at(axis), dilations.at(axis), pads.at(axis), 0};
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

void append_patches(const Product& layer, const Tensor& input, int64_t wanted, Random& random,
                    std::vector<float>& rows) {
  const std::vector<Window> windows =
      find_windows(*layer.node, input.shape(), layer.weight->constant->constant->shape());
  const int64_t channels = input.dim(1), plane = input.size() / (input.dim(0) * channels);
  int64_t count = input.dim(0);
  for (const Window& window : windows) count *= window.count;
  for (int64_t position : spread_positions(count, wanted, random)) {
    Shape starts(windows.size());
    for (size_t axis = windows.size(); axis-- > 0; position /= windows[axis].count) {
      starts[axis] = position % windows[axis].count * windows[axis].stride - windows[axis].padding;
    }
    Shape offsets{0};  // of each tap in a plane; negative in the padding
    for (size_t axis = 0; axis < windows.size(); ++axis) {
      const Window& window = windows[axis];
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

void append_rows(const Product& layer, const Tensor& input, int64_t wanted, Random& random, std::vector<float>& rows) {
  const int64_t width = layer.weight->layout.columns(), count = input.size() / width;
  const bool transposed = layer.node->integer("transA", 0) != 0;
  const float* source = input.data<float>();
  for (const int64_t row : spread_positions(count, wanted, random)) {
    for (int64_t k = 0; k < width; ++k) rows.push_back(source[transposed ? k * count + row : row * width + k]);
  }
}

// Adds the upper triangle of X^T X, for `size` columns of `count` rows that lie `stride` apart.
void add_products(const float* columns, int64_t count, int64_t stride, int64_t size, float* sums) {
  constexpr int kSpan = 16;
  const int64_t padded = (size + kSpan) / kSpan * kSpan;
  std::vector<float> packed(count * padded);
  for (int64_t row = 0; row < count; ++row) std::copy_n(columns + row * stride, size, &packed[row * padded]);
  for (int64_t i = 0; i < size; i += 2) {
    for (int64_t j = i / kSpan * kSpan; j < size; j += kSpan) {
      std::array<float, kSpan> upper{}, lower{};
      for (const float* row = packed.data(); row != packed.data() + packed.size(); row += padded) {
#pragma GCC unroll 16
        for (int lane = 0; lane < kSpan; ++lane) {
          upper[lane] += row[i] * row[j + lane];
          lower[lane] += row[i + 1] * row[j + lane];
        }
      }
      for (int64_t lane = 0; lane < std::min<int64_t>(kSpan, size - j); ++lane) {
        sums[i * size + j + lane] += upper[lane];
        if (i + 1 < size) sums[(i + 1) * size + j + lane] += lower[lane];
      }
    }
  }
}

void accumulate(const std::vector<float>& rows, const WeightLayout& layout, InputMoments& moments) {
  const int64_t width = layout.groups * layout.columns(), count = static_cast<int64_t>(rows.size()) / width;
  moments.rows += count;
  moments.means.resize(width);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t k = 0; k < width; ++k) moments.means[k] += rows[row * width + k];
  }
  if (moments.block == 0) return;
  const int64_t per_group = (layout.columns() + moments.block - 1) / moments.block;
  moments.products.resize(layout.groups * per_group);
  parallel_for(layout.groups * per_group, 1, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block % per_group * moments.block, size = std::min(moments.block, layout.columns() - first);
      moments.products[block].resize(size * size);
      add_products(&rows[block / per_group * layout.columns() + first], count, width, size,
                   moments.products[block].data());
    }
  });
}

class MomentObserver : public Observer {
 public:
  MomentObserver(const std::vector<Product>& layers, int64_t block, size_t samples)
      : layers_(layers),
        moments_(layers.size(), InputMoments{.block = block}),
        samples_(static_cast<int64_t>(samples)) {
    for (size_t index = 0; index < layers.size(); ++index) readers_[layers[index].node->input(0)].push_back(index);
  }

  bool watches(const Value& value) const { return readers_.contains(&value); }

  void on_value(const Value& value, const Tensor& tensor) override {
    if (!watches(value) || tensor.size() == 0) return;
    for (const size_t index : readers_.at(&value)) {
      const Product& layer = layers_[index];
      const WeightLayout& layout = layer.weight->layout;
      // The interpreter reports a misfit when it gets to the node.
      if (layer.is_convolution() &&
          (tensor.rank() < 3 || tensor.dim(1) * layout.taps != layout.groups * layout.columns()))
        continue;
      const int64_t total =
          std::max<int64_t>(kLeastRows, kRowsPerColumn * std::min(moments_[index].block, layout.columns()));
      std::vector<float> rows;
      (layer.is_convolution() ? append_patches : append_rows)(layer, tensor, total / samples_ + 1, random_, rows);
      const auto ordinary = [](float element) { return std::abs(element) < kMaskMagnitude; };
      if (!rows.empty() && std::all_of(rows.begin(), rows.end(), ordinary)) accumulate(rows, layout, moments_[index]);
    }
  }

  std::vector<InputMoments> finish() {
    for (InputMoments& moments : moments_) {
      const auto rows = static_cast<float>(moments.rows);
      for (float& sum : moments.means) sum /= rows;
      for (std::vector<float>& block : moments.products) {
        for (float& sum : block) sum /= rows;
      }
    }
    return std::move(moments_);
  }

 private:
  const std::vector<Product>& layers_;
  std::map<const Value*, std::vector<size_t>> readers_;
  std::vector<InputMoments> moments_;
  int64_t samples_;
  Random random_{0};
};

}  // namespace

bool can_measure_inputs(const Product& product) { return product.is_layer() && !product.node->is("ConvTranspose"); }

std::vector<InputMoments> measure_inputs(const Model& model, const std::vector<Product>& layers, int64_t block,
                                         const PlanContext& context) {
  const std::vector<size_t> chosen = choose_indices(context.samples->size(), kMostSamples, context.run.seed);
  MomentObserver observer(layers, block, chosen.size());
  const Interpreter interpreter(model, context.run, [&](const Value& value) { return observer.watches(value); });
  Progress progress("fitting weights", static_cast<int64_t>(chosen.size()));
  // One sample after another, since sums of floats depend on their order.
  for (const size_t index : chosen) {
    interpreter.run(context.samples->load(index), &observer, index);
    progress.advance();
  }
  return observer.finish();
}

}  // namespace mpconvert
