// Operators that read an image at points or in regions that another tensor gives.
#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/movement/copy.h"
#include "kernels/vision/interpolation.h"

namespace mpconvert {
namespace {

Kernel grid_sample(Setup& setup) {
  require_compute_float(setup);
  using enum Interpolation;
  constexpr Interpolation kModes[] = {linear, linear, nearest, cubic, cubic};
  const Interpolation mode = kModes[setup.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})];
  const bool aligned = setup.integer("align_corners", 0) != 0;
  auto beyond = static_cast<Beyond>(setup.choice("padding_mode", {"zeros", "border", "reflection"}));
  if (beyond == Beyond::mirror_at_edge && aligned) beyond = Beyond::mirror_at_centre;
  return [=](Call& call) {
    const Tensor &x = call.input(0), grid = cast(call.input(1), DType::fp32);
    const int64_t channels = x.dim(1), axes = x.rank() - 2, plane = AxisView(x.shape(), 1).inner;
    if (grid.rank() != x.rank() || grid.dim(0) != x.dim(0) || grid.dim(-1) != axes)
      throw InputError("grid ", grid, " does not fit ", x);
    Shape shape(grid.shape().begin(), grid.shape().end() - 1);
    shape.insert(shape.begin() + 1, channels);
    const int64_t points = AxisView(shape, 1).inner;
    float* out = call.allocate(0, DType::fp32, std::move(shape)).mutable_data<float>();
    const float *in = x.data<float>(), *coordinates = grid.data<float>();
    parallel_for(x.dim(0) * points, grain_for(8 * channels + 32), [&](int64_t begin, int64_t end) {
      Stencil stencil;
      for (int64_t point = begin; point < end; ++point) {
        stencil.restart();
        for (int64_t axis = 0; axis < axes; ++axis) {
          const int64_t length = x.shape()[axis + 2];
          const float from_edge = coordinates[point * axes + axes - 1 - axis] + 1, size = static_cast<float>(length);
          stencil.add_axis(aligned ? from_edge / 2 * (size - 1) : (from_edge * size - 1) / 2, length, mode, beyond);
        }
        const int64_t first = point / points * channels, within = point % points;
        for (int64_t c = first; c < first + channels; ++c) out[c * points + within] = stencil(in + c * plane);
      }
    });
  };
}

const float* image_at(const Tensor& x, double index) {
  if (!(index >= 0 && index < static_cast<double>(x.dim(0)))) throw InputError(x, " has no image ", index);
  return x.data<float>() + static_cast<int64_t>(index) * (x.size() / x.dim(0));
}

// One axis of a region, cut into bins that are each sampled at even steps.
struct BinnedSpan {
  float start, bin_size;
  int64_t samples;

  float point(int64_t bin, int64_t sample) const {
    return start + static_cast<float>(bin) * bin_size +
           (static_cast<float>(sample) + 0.5F) * bin_size / static_cast<float>(samples);
  }
};

class RoiAlign {
 public:
  explicit RoiAlign(Setup& setup)
      : rows_(positive_attribute(setup, "output_height", 1)),
        columns_(positive_attribute(setup, "output_width", 1)),
        samples_(setup.integer("sampling_ratio", 0)),
        scale_(setup.real("spatial_scale", 1)),
        takes_maximum_(setup.choice("mode", {"avg", "max"}) == 1),
        shifted_(setup.opset() >= 16 &&
                 setup.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0) {
    require_compute_float(setup);
  }

  void operator()(Call& call) const {
    const Tensor &x = call.input(0), &regions = call.input(1);
    const std::vector<int64_t> images = to_integers(call.input(2));
    require_rank(x, 4, "X");
    require_shape(regions, {std::ssize(images), 4}, "rois");
    Tensor y = Tensor::zeros(DType::fp32, {regions.dim(0), x.dim(1), rows_, columns_});
    parallel_tasks(regions.dim(0), [&](int64_t i) {
      pool(image_at(x, static_cast<double>(images[i])), x.shape(), regions.data<float>() + 4 * i,
           y.mutable_data<float>() + i * x.dim(1) * rows_ * columns_);
    });
    call.set(0, std::move(y));
  }

 private:
  BinnedSpan span(float from, float to, int64_t bins) const {
    const float shift = shifted_ ? 0.5F : 0, start = from * scale_ - shift, size = to * scale_ - shift - start;
    const float bin_size = (shifted_ ? size : std::max(size, 1.F)) / static_cast<float>(bins);
    const float samples = samples_ > 0 ? static_cast<float>(samples_) : std::ceil(bin_size);
    if (!(samples <= kMostSamples)) throw InputError("a region from ", from, " to ", to, " needs too many samples");
    return {start, bin_size, samples > 0 ? static_cast<int64_t>(samples) : 0};
  }

  void pool(const float* image, const Shape& shape, const float* corners, float* out) const {
    const BinnedSpan down = span(corners[1], corners[3], rows_), across = span(corners[0], corners[2], columns_);
    const int64_t bins = rows_ * columns_, samples = down.samples * across.samples, height = shape[2], width = shape[3];
    Stencil stencil;
    for (int64_t bin = 0; bin < bins; ++bin) {
      for (int64_t sample = 0; sample < samples; ++sample) {
        const float y = down.point(bin / columns_, sample / across.samples),
                    x = across.point(bin % columns_, sample % across.samples);
        const bool inside = y >= -1 && y <= static_cast<float>(height) && x >= -1 && x <= static_cast<float>(width);
        stencil.restart(!inside ? 0 : takes_maximum_ ? 1 : 1 / static_cast<float>(samples));
        stencil.add_axis(std::max(std::min(y, static_cast<float>(height - 1)), 0.F), height, Interpolation::linear,
                         Beyond::border);
        stencil.add_axis(std::max(std::min(x, static_cast<float>(width - 1)), 0.F), width, Interpolation::linear,
                         Beyond::border);
        for (int64_t c = 0; c < shape[1]; ++c) {
          float& result = out[c * bins + bin];
          const float* plane = image + c * height * width;
          if (!takes_maximum_) {
            result += stencil(plane);
            continue;
          }
          // ONNX takes the greatest of the weighted corners, not of the interpolated values.
          if (sample == 0) result = -INFINITY;
          for (const Stencil::Tap& tap : stencil.taps()) result = std::max(result, tap.weight * plane[tap.offset]);
        }
      }
    }
  }

  static constexpr float kMostSamples = 4096;  // along one side of a bin
  int64_t rows_, columns_, samples_;
  float scale_;
  bool takes_maximum_, shifted_;
};

Kernel roi_align(Setup& setup) { return RoiAlign(setup); }

// The pixels of one bin along an axis: the first, and the one past the last.
std::pair<int64_t, int64_t> bin_pixels(float from, float to, int64_t bin, int64_t bins, int64_t length) {
  const float start = std::round(from), size = std::max(std::round(to) - start + 1, 1.F) / static_cast<float>(bins);
  const auto clamp = [&](float pixel) {
    return pixel > 0 ? static_cast<int64_t>(std::min<double>(pixel, static_cast<double>(length))) : 0;
  };
  return {clamp(start + std::floor(static_cast<float>(bin) * size)),
          clamp(start + std::ceil(static_cast<float>(bin + 1) * size))};
}

Kernel max_roi_pool(Setup& setup) {
  require_compute_float(setup);
  const Shape bins = setup.integers("pooled_shape");
  if (bins.size() != 2) throw InputError("pooled_shape must hold two numbers");
  return [bins, scale = setup.real("spatial_scale", 1)](Call& call) {
    const Tensor &x = call.input(0), &regions = call.input(1);
    require_rank(x, 4, "X");
    require_shape(regions, {regions.dim(0), 5}, "rois");
    const int64_t channels = x.dim(1), height = x.dim(2), width = x.dim(3);
    float* out = call.allocate(0, DType::fp32, {regions.dim(0), channels, bins[0], bins[1]}).mutable_data<float>();
    for (int64_t i = 0; i < regions.dim(0) * channels; ++i) {
      const float *region = regions.data<float>() + i / channels * 5,
                  *plane = image_at(x, region[0]) + i % channels * height * width;
      for (int64_t bin = 0; bin < bins[0] * bins[1]; ++bin, ++out) {
        const auto [top, bottom] = bin_pixels(region[2] * scale, region[4] * scale, bin / bins[1], bins[0], height);
        const auto [left, right] = bin_pixels(region[1] * scale, region[3] * scale, bin % bins[1], bins[1], width);
        *out = top < bottom && left < right ? -INFINITY : 0;
        for (int64_t row = top; row < bottom && left < right; ++row) {
          *out = std::max(*out, *std::max_element(plane + row * width + left, plane + row * width + right));
        }
      }
    }
  };
}

constexpr Operator kSamplingRows[] = {
    {"GridSample", grid_sample}, {"MaxRoiPool", max_roi_pool}, {"RoiAlign", roi_align}};

}  // namespace

OperatorRows sampling_operators() { return kSamplingRows; }

}  // namespace mpconvert
