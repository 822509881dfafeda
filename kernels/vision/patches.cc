// Sliding-window operators that oneDNN lacks: Col2Im, MaxUnpool and DeformConv.
#include <algorithm>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/geometry.h"
#include "kernels/movement/copy.h"
#include "kernels/vision/interpolation.h"

namespace mpconvert {
namespace {

Shape with_leading(int64_t batch, int64_t channels, Shape image) {
  image.insert(image.begin(), {batch, channels});
  return image;
}

Shape image_of(const Tensor& tensor) {
  if (tensor.rank() < 3) throw InputError(tensor, " has no spatial axis");
  return {tensor.shape().begin() + 2, tensor.shape().end()};
}

Kernel col2im(Setup& setup) {
  return [window = read_window(setup)](Call& call) {
    const Tensor& x = call.input(0);
    const Shape image = to_integers(call.input(1));
    const int64_t plane = element_count(image);
    const Geometry geometry = window_geometry(window, image, to_integers(call.input(2)));
    const int64_t block = element_count(geometry.kernel), channels = x.dim(1) / block,
                  places = element_count(geometry.output);
    require_shape(x, {x.dim(0), channels * block, places}, "the input");
    const Tensor columns = cast(x, DType::fp64);
    Tensor y = Tensor::zeros(DType::fp64, with_leading(x.dim(0), channels, image));
    Taps taps(geometry, 1);
    for (int64_t place = 0; place < places && x.size() > 0; ++place) {
      taps.move_to(place);
      for (int64_t c = 0; c < x.dim(0) * channels; ++c) {
        const double* in = columns.data<double>() + c * block * places + place;
        double* out = y.mutable_data<double>() + c * plane;
        for (size_t i = 0; i < taps.offsets.size(); ++i) out[taps.offsets[i]] += in[taps.positions[i] * places];
      }
    }
    call.set(0, cast(y, x.dtype()));
  };
}

// Indices count through the output as it is asked for, as in PyTorch and ONNX Runtime.
Kernel max_unpool(Setup& setup) {
  return [window = read_window(setup)](Call& call) {
    const Tensor& x = call.input(0);
    const Geometry geometry = unplaced_geometry(window, image_of(x), window.kernel);
    require_shape(call.input(1), x.shape(), "I");
    Shape shape = x.shape();
    for (size_t i = 0; i < geometry.rank(); ++i) {
      shape[i + 2] = checked_product(geometry.input[i], geometry.strides[i]) - geometry.strides[i] +
                     geometry.kernel[i] - geometry.pad_begin[i] - geometry.pad_end[i];
    }
    Tensor y = Tensor::zeros(x.dtype(), call.optional(2) ? to_integers(call.input(2)) : shape);
    const int64_t bytes = element_bytes(x), *indices = call.input(1).data<int64_t>();
    for (int64_t i = 0; i < x.size(); ++i) {
      std::memcpy(y.mutable_bytes() + checked_index(indices[i], y.size()) * bytes, x.bytes() + i * bytes, bytes);
    }
    call.set(0, std::move(y));
  };
}

// What each tap sees at each place, as [batch * channels, taps, places].
Tensor deformed_patches(const Tensor& x, const Tensor& offsets, const Tensor* mask, const Geometry& geometry,
                        int64_t groups) {
  const Shape &image = geometry.input, &places = geometry.output;
  const int64_t taps = element_count(geometry.kernel), count = element_count(places), axes = std::ssize(image);
  const int64_t channels = x.dim(1) / groups, plane = element_count(image);
  if (channels * groups != x.dim(1)) throw InputError("offset_group ", groups, " does not divide the channels of ", x);
  require_shape(offsets, with_leading(x.dim(0), checked_product(groups, taps) * axes, places), "offset");
  if (mask) require_shape(*mask, with_leading(x.dim(0), groups * taps, places), "mask");
  Tensor patches(DType::fp32, {x.dim(0) * x.dim(1), taps, count});
  parallel_tasks(count ? x.dim(0) * groups * taps : 0, [&](int64_t row) {
    Shape tap(axes), place(axes);
    for (int64_t i = 0; i < row % taps; ++i) next_position(tap, geometry.kernel);
    const float* in = x.data<float>() + row / taps * channels * plane;
    float* out = patches.mutable_data<float>() + (row / taps * channels * taps + row % taps) * count;
    Stencil stencil;
    for (int64_t i = 0; i < count; ++i, next_position(place, places)) {
      stencil.restart(mask ? mask->data<float>()[row * count + i] : 1);
      for (int64_t axis = 0; axis < axes; ++axis) {
        const float shift = offsets.data<float>()[(row * axes + axis) * count + i];
        const int64_t pixel =
            place[axis] * geometry.strides[axis] + tap[axis] * geometry.dilations[axis] - geometry.pad_begin[axis];
        stencil.add_axis(static_cast<float>(pixel) + shift, image[axis], Interpolation::linear, Beyond::zeros);
      }
      for (int64_t c = 0; c < channels; ++c) out[c * taps * count + i] = stencil(in + c * plane);
    }
  });
  return patches;
}

Kernel deform_conv(Setup& setup) {
  require_compute_float(setup);
  return [window = read_window(setup), offset_groups = positive_attribute(setup, "offset_group", 1)](Call& call) {
    const Tensor &x = call.input(0), &weights = call.input(1);
    const Geometry geometry = window_geometry(window, image_of(x), image_of(weights));
    const Tensor patches = deformed_patches(x, call.input(2), call.optional(4), geometry, offset_groups);
    // What is left is a convolution with one tap.
    const Tensor y = convolution(patches.reshaped({x.dim(0), x.dim(1) * patches.dim(1), patches.dim(2)}),
                                 weights.reshaped({weights.dim(0), weights.dim(1) * patches.dim(1), 1}),
                                 call.optional(3), {.group = window.group}, call.context);
    call.set(0, y.reshaped(with_leading(x.dim(0), weights.dim(0), image_of(call.input(2)))));
  };
}

constexpr Operator kPatchRows[] = {
    {"Col2Im", col2im},
    {"DeformConv", deform_conv},
    {"MaxUnpool", max_unpool, kAnyType},
};

}  // namespace

OperatorRows patch_operators() { return kPatchRows; }

}  // namespace mpconvert
