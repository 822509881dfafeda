// Resize and Upsample, one axis at a time.
#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/movement/copy.h"
#include "kernels/operand.h"
#include "kernels/vision/interpolation.h"

namespace mpconvert {
namespace {

enum class Transform : uint8_t { half_pixel, symmetric, pytorch, align_corners, asymmetric, tf_nearest, tf_crop };
enum class Rounding : uint8_t { prefer_floor, prefer_ceil, floor, ceil, legacy };
enum class AspectPolicy : uint8_t { stretch, not_larger, not_smaller };

struct Axis {
  int64_t from, to;
  float scale = 1;
  float exact_length;  // before it was rounded to `to`
  float roi_start = 0, roi_end = 1;
};

// For each output position, `width` input positions and their weights.
struct AxisTaps {
  int64_t width;
  std::vector<int64_t> positions;
  std::vector<float> weights;
};

template <class T>
void blend_row(const T* in, T* out, const AxisTaps& taps, int64_t count) {
  const int64_t* position = taps.positions.data();
  const float* weight = taps.weights.data();
  if (taps.width == 2) {
    for (int64_t i = 0; i < count; ++i)
      out[i] = weight[2 * i] * in[position[2 * i]] + weight[2 * i + 1] * in[position[2 * i + 1]];
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    T sum = 0;
    for (int64_t tap = 0; tap < taps.width; ++tap) sum += *weight++ * in[*position++];
    out[i] = sum;
  }
}

template <class T>
Tensor blend(const Tensor& x, size_t axis, const AxisTaps& taps, int64_t length) {
  const AxisView view(x.shape(), axis);
  Shape shape = x.shape();
  shape[axis] = length;
  Tensor y(x.dtype(), std::move(shape));
  const T* in = x.data<T>();
  T* out = y.mutable_data<T>();
  if (view.inner == 1) {
    parallel_for(view.outer, grain_for(length * taps.width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) blend_row(in + row * view.length, out + row * length, taps, length);
    });
    return y;
  }
  parallel_for(view.outer * length, grain_for(view.inner), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      T* sums = out + row * view.inner;
      std::fill_n(sums, view.inner, 0);
      for (int64_t tap = row % length * taps.width, last = tap + taps.width; tap < last; ++tap) {
        const T weight = taps.weights[tap],
                *source = in + (row / length * view.length + taps.positions[tap]) * view.inner;
#pragma omp simd
        for (int64_t i = 0; i < view.inner; ++i) sums[i] += weight * source[i];
      }
    }
  });
  return y;
}

class Resize {
 public:
  explicit Resize(Setup& setup)
      : legacy_(setup.opset() < 11),
        mode_(static_cast<Interpolation>(setup.choice("mode", {"nearest", "linear", "cubic"}))),
        transform_(static_cast<Transform>(
            setup.choice("coordinate_transformation_mode",
                         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                          "tf_half_pixel_for_nn", "tf_crop_and_resize"}))),
        rounding_(static_cast<Rounding>(
            setup.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
        policy_(static_cast<AspectPolicy>(
            setup.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}))),
        antialias_(setup.integer("antialias", 0)),
        excludes_outside_(setup.integer("exclude_outside", 0)),
        cubic_slope_(setup.real("cubic_coeff_a", -0.75F)),
        outside_value_(setup.real("extrapolation_value", 0)),
        axes_(setup.integers("axes")),
        fixed_scales_(setup.reals("scales")) {
    if (!legacy_) return;
    transform_ = Transform::asymmetric;
    rounding_ = Rounding::legacy;
  }

  void operator()(Call& call) const {
    const Tensor& x = call.input(0);
    const auto finish = [&](Tensor y) { call.outputs[0] = laid_out_as(call.inputs[0], std::move(y)); };
    const std::vector<Axis> axes = plan(call);
    Shape shape;
    for (const Axis& axis : axes) shape.push_back(axis.to);
    if (element_count(shape) == 0) return finish(Tensor(x.dtype(), std::move(shape)));
    if (x.size() == 0) throw InputError("can't resize ", x, " to ", shape);

    const bool blends_integers = mode_ != Interpolation::nearest && !is_float(x.dtype());
    Tensor y = blends_integers ? cast(x, DType::fp64) : x;
    // Innermost first: that pass picks single elements, so it should see the fewest rows.
    for (size_t index = axes.size(); index-- > 0;) {
      const Axis& axis = axes[index];
      if (axis.from == axis.to && axis.scale == 1 && axis.roi_start == 0 && axis.roi_end == 1) continue;
      if (mode_ == Interpolation::nearest) {
        y = take(y, index, nearest_positions(axis));
      } else {
        y = (y.dtype() == DType::fp64 ? blend<double> : blend<float>)(y, index, taps_of(axis), axis.to);
      }
    }
    if (blends_integers) {
      const DTypeInfo& type = info(x.dtype());
      for (double& value : y.mutable_values<double>())
        value = std::clamp(std::nearbyint(value), type.lowest, type.highest);
      y = cast(y, x.dtype());
    }
    finish(transform_ == Transform::tf_crop ? fill_outside(y.clone(), axes) : y);
  }

 private:
  std::vector<Axis> plan(const Call& call) const {
    const Tensor& x = call.input(0);
    std::vector<Axis> axes;
    for (const int64_t size : x.shape()) axes.push_back({size, size, 1, static_cast<float>(size)});
    const std::vector<int64_t> listed = stored_axes(call.inputs[0], axes_or_all(axes_, x.rank()));
    const Tensor *scale_input = call.optional(legacy_ ? 1 : 2), *size_input = call.optional(3);
    const std::vector<float> scales = scale_input ? to_floats(*scale_input) : fixed_scales_;
    const std::vector<int64_t> sizes = size_input ? to_integers(*size_input) : Shape();
    if (scales.size() + sizes.size() != listed.size() || (!scales.empty() && !sizes.empty())) {
      throw InputError("either scales or sizes must hold ", counted(listed.size(), "number"));
    }
    for (size_t i = 0; i < scales.size(); ++i) rescale(axes[listed[i]], scales[i], 0);
    float common = policy_ == AspectPolicy::not_larger ? INFINITY : 0;
    for (size_t i = 0; i < sizes.size(); ++i) {
      Axis& axis = axes[listed[i]];
      axis.to = sizes[i];
      axis.exact_length = static_cast<float>(axis.to);
      axis.scale = axis.from ? axis.exact_length / static_cast<float>(axis.from) : 1;
      common = policy_ == AspectPolicy::not_larger ? std::min(common, axis.scale) : std::max(common, axis.scale);
    }
    for (size_t i = 0; policy_ != AspectPolicy::stretch && i < sizes.size(); ++i)
      rescale(axes[listed[i]], common, 0.5F);
    if (transform_ == Transform::tf_crop) {
      require_shape(call.input(1), {2 * std::ssize(listed)}, "roi");
      const std::vector<float> roi = to_floats(call.input(1));
      for (size_t i = 0; i < listed.size(); ++i) {
        axes[listed[i]].roi_start = roi[i];
        axes[listed[i]].roi_end = roi[i + listed.size()];
      }
    }
    return axes;
  }

  static void rescale(Axis& axis, float scale, float rounding) {
    axis.scale = scale;
    axis.exact_length = scale * static_cast<float>(axis.from);
    if (!(scale > 0 && axis.exact_length <= static_cast<float>(kMaxElements)))
      throw InputError("scale ", scale, " is out of range");
    axis.to = scale == 1 ? axis.from : static_cast<int64_t>(axis.exact_length + rounding);
  }

  // In fp32, as runtimes compute it: the nearest position can hang on the last bit.
  float source_of(int64_t position, const Axis& axis) const {
    const auto at = static_cast<float>(position), from = static_cast<float>(axis.from),
               to = static_cast<float>(axis.to);
    const float centred = (at + 0.5F) / axis.scale - 0.5F;
    // clang-format off
    switch (transform_) {
      case Transform::half_pixel: return centred;
      case Transform::symmetric: return from / 2 * (1 - to / axis.exact_length) + centred;
      case Transform::pytorch: return axis.to > 1 ? centred : 0;
      case Transform::align_corners: return axis.to > 1 ? at * (from - 1) / (axis.exact_length - 1) : 0;
      case Transform::asymmetric: return at / axis.scale;
      case Transform::tf_nearest: return (at + 0.5F) / axis.scale;
      case Transform::tf_crop: break;
    }
    // clang-format on
    if (axis.to == 1) return 0.5F * (axis.roi_start + axis.roi_end) * (from - 1);
    return axis.roi_start * (from - 1) + at * (axis.roi_end - axis.roi_start) * (from - 1) / (to - 1);
  }

  // Safe to turn into an integer, whatever the roi holds.
  float bounded_source_of(int64_t position, const Axis& axis) const {
    const float source = source_of(position, axis);
    return source > -1 ? std::min(source, static_cast<float>(axis.from)) : -1;
  }

  std::vector<int64_t> nearest_positions(const Axis& axis) const {
    const Rounding rounding = rounding_ != Rounding::legacy ? rounding_
                              : axis.scale < 1              ? Rounding::ceil
                                                            : Rounding::floor;
    std::vector<int64_t> positions(axis.to);
    for (int64_t i = 0; i < axis.to; ++i) {
      const float source = bounded_source_of(i, axis), below = std::floor(source), fraction = source - below;
      const bool up = rounding == Rounding::prefer_floor  ? fraction > 0.5F
                      : rounding == Rounding::prefer_ceil ? fraction >= 0.5F
                                                          : rounding == Rounding::ceil && fraction > 0;
      positions[i] = std::clamp<int64_t>(static_cast<int64_t>(below) + up, 0, axis.from - 1);
    }
    return positions;
  }

  AxisTaps taps_of(const Axis& axis) const {
    const float sharpness = antialias_ ? std::min(axis.scale, 1.F) : 1;
    const auto reach = static_cast<int64_t>(std::ceil((mode_ == Interpolation::cubic ? 2 : 1) / sharpness));
    AxisTaps taps{2 * reach};
    for (int64_t i = 0; i < axis.to; ++i) {
      const float source = bounded_source_of(i, axis);
      const auto below = static_cast<int64_t>(std::floor(source));
      float total = 0;
      for (int64_t position = below - reach + 1; position <= below + reach; ++position) {
        const int64_t inside = std::clamp<int64_t>(position, 0, axis.from - 1);
        const float distance = (static_cast<float>(position) - source) * sharpness;
        const float weight =
            mode_ == Interpolation::cubic ? cubic_weight(distance, cubic_slope_) : linear_weight(distance);
        taps.positions.push_back(inside);
        total += taps.weights.emplace_back(excludes_outside_ && inside != position ? 0 : weight);
      }
      if (total == 0 || !(antialias_ || excludes_outside_)) continue;
      for (auto weight = taps.weights.end() - taps.width; weight != taps.weights.end(); ++weight) *weight /= total;
    }
    return taps;
  }

  Tensor fill_outside(Tensor y, const std::vector<Axis>& axes) const {
    const Tensor value = cast(Tensor::scalar(outside_value_), y.dtype());
    const Shape strides = strides_of(y.shape()), repeat(axes.size());
    for (size_t index = 0; index < axes.size(); ++index) {
      Shape slice = y.shape();
      slice[index] = 1;
      for (int64_t i = 0; i < axes[index].to; ++i) {
        const float source = source_of(i, axes[index]);
        if (source >= 0 && source <= static_cast<float>(axes[index].from - 1)) continue;
        copy_block(slice, value, {0, repeat}, y, {i * strides[index], strides});
      }
    }
    return y;
  }

  bool legacy_;
  Interpolation mode_;
  Transform transform_;
  Rounding rounding_;
  AspectPolicy policy_;
  bool antialias_, excludes_outside_;
  float cubic_slope_, outside_value_;
  std::vector<int64_t> axes_;
  std::vector<float> fixed_scales_;
};

Kernel resize(Setup& setup) { return Resize(setup); }

constexpr Operator kResizeRows[] = {{"Resize", resize, kAnyLayout}, {"Upsample", resize, kAnyLayout}};

}  // namespace

OperatorRows resize_operators() { return kResizeRows; }

}  // namespace mpconvert
