// Convolutions, pools and Resize.
#include <algorithm>

#include "core/cast.h"
#include "gradients/rule.h"
#include "gradients/rules/matrix.h"
#include "kernels/arguments.h"
#include "kernels/geometry.h"

namespace mpconvert {
namespace {

Shape spatial_sizes(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

Window window_of(const Vjp& v) {
  Setup setup(v.node, v.opset());
  return read_window(setup);
}

Attributes window_attributes(const Geometry& geometry, int64_t groups) {
  Shape pads = geometry.pad_begin;
  pads.insert(pads.end(), geometry.pad_end.begin(), geometry.pad_end.end());
  return {{"strides", geometry.strides}, {"dilations", geometry.dilations}, {"pads", pads}, {"group", groups}};
}

// Sets the padding at the end to what the windows cover, and returns the sizes of the input that they reach.
Shape trim_to_windows(Geometry& geometry) {
  Shape reached = geometry.input;
  for (size_t axis = 0; axis < geometry.rank(); ++axis) {
    const int64_t end =
        (geometry.output[axis] - 1) * geometry.strides[axis] + geometry.reach(axis) - geometry.pad_begin[axis];
    geometry.pad_end[axis] = std::max<int64_t>(end - geometry.input[axis], 0);
    reached[axis] = std::min(end, geometry.input[axis]);
  }
  return reached;
}

// The gradient of a convolution's input, which has `shape`.
Term transposed_convolution(Term gradient, Term weights, Geometry geometry, int64_t groups, const Shape& shape) {
  Shape reached = trim_to_windows(geometry);
  if (std::ranges::min(reached) <= 0) return {};
  reached.insert(reached.begin(), shape.begin(), shape.begin() + 2);
  const Term result = emit("ConvTranspose", {gradient, weights}, window_attributes(geometry, groups));
  return embed(result, reached, Shape(shape.size()), shape);
}

void vjp_conv(Vjp& v) {
  if (!v.wants(0)) return;
  const Window window = window_of(v);
  const Geometry geometry = window_geometry(window, spatial_sizes(v.shape()), spatial_sizes(v.shape(1)));
  v.add(0, transposed_convolution(v.gradient(), v.input(1), geometry, window.group, v.shape()));
}

void vjp_conv_transpose(Vjp& v) {
  if (!v.wants(0)) return;
  const Window window = window_of(v);
  Geometry geometry = transposed_geometry(window, spatial_sizes(v.shape()), spatial_sizes(v.shape(1)),
                                          v.node.integers("output_padding"), v.node.integers("output_shape"));
  Shape reached = trim_to_windows(geometry);
  reached.insert(reached.begin(), v.output_shape().begin(), v.output_shape().begin() + 2);
  const Term cropped = embed(v.gradient(), v.output_shape(), Shape(v.rank()), reached);
  v.add(0, emit("Conv", {cropped, v.input(1)}, window_attributes(geometry, window.group)));
}

void vjp_average_pool(Vjp& v) {
  const Window window = window_of(v);
  const Geometry geometry =
      window_geometry(window, spatial_sizes(v.shape()), window.kernel, v.node.integer("ceil_mode", 0));
  const bool counts_padding = v.node.integer("count_include_pad", 0);
  Tensor factors(DType::fp32, geometry.output);
  Taps taps(geometry, 1);
  for (int64_t pixel = 0; pixel < factors.size(); ++pixel) {
    taps.move_to(pixel);
    const int64_t terms = counts_padding ? taps.padded_count : std::ssize(taps.offsets);
    factors.mutable_data<float>()[pixel] = 1 / static_cast<float>(std::max<int64_t>(terms, 1));
  }
  const int64_t channels = v.shape()[1];
  Shape filters = window.kernel;
  filters.insert(filters.begin(), {channels, 1});
  const Term g = v.gradient(), ones = g.constant(Tensor::from(filters, std::vector<float>(element_count(filters), 1)));
  v.add(0, transposed_convolution(g * g.constant(factors), ones, geometry, channels, v.shape()));
}

void vjp_max_pool(Vjp& v) {
  Attributes attributes = v.node.attributes;
  attributes.erase("storage_order");
  const Term positions = emit("MaxPool", {v.input()}, attributes).add_sibling(DType::int64);
  v.add(0, scatter_add(v.gradient(), positions, v.shape()));
}

// Resizing is linear along each axis, and resizing the identity gives its matrix: [from, to].
Term resize_matrix(const Vjp& v, int64_t from, int64_t to, std::optional<float> scale) {
  Attributes attributes = v.node.attributes;
  attributes.erase("axes");
  attributes.erase("scales");
  if (v.opset() < 11) {
    attributes["coordinate_transformation_mode"] = std::string("asymmetric");
    attributes["nearest_mode"] = std::string(scale < 1 ? "ceil" : "floor");
  }
  const Term g = v.gradient();
  const Term identity = emit("EyeLike", {g.zeros({from, from})});
  return emit("Resize",
              {identity,
               {},
               scale ? g.constant(Tensor::vector<float>({1, *scale})) : Term(),
               scale ? Term() : g.integers({from, to})},
              attributes);
}

void vjp_resize(Vjp& v) {
  // The matrices are dense, and grow with the square of an axis: this admits any picture, but no long sound.
  constexpr int64_t kLongestAxis = 4096;
  if (v.node.text("coordinate_transformation_mode", "") == "tf_crop_and_resize" ||
      v.node.text("keep_aspect_ratio_policy", "stretch") != "stretch") {
    throw UnsupportedError("cropping");
  }
  if (!v.wants(0)) return;
  const size_t scale_input = v.opset() < 11 ? 1 : 2;
  const std::vector<float> scales =
      v.node.input(scale_input) ? to_floats(v.known(scale_input)) : v.node.reals("scales");
  const Shape axes = axes_or_all(v.node.integers("axes"), std::ssize(v.shape()));
  Shape shape = v.output_shape();
  std::vector<size_t> resized;
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t from = v.shape()[axes[index]], to = shape[axes[index]];
    if (from == to && (scales.empty() || scales[index] == 1)) continue;
    if (std::max(from, to) > kLongestAxis) throw UnsupportedError("a long axis");
    resized.push_back(index);
  }
  Term gradient = v.gradient();
  for (const size_t index : resized) {
    const int64_t axis = axes[index], from = v.shape()[axis], to = shape[axis];
    const Term matrix = resize_matrix(v, from, to, scales.empty() ? std::nullopt : std::optional(scales[index]));
    const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
    shape[axis] = from;
    gradient = axis + 1 == std::ssize(shape)
                   ? times_matrix(gradient, matrix, true, shape)
                   : reshape(emit("MatMul", {matrix, reshape(gradient, {-1, to, inner})}), shape);
  }
  v.add(0, gradient);
}

constexpr Rule kImageRules[] = {
    {"Conv", vjp_conv, 0, kAllButFirst},
    {"ConvTranspose", vjp_conv_transpose, 0, kAllButFirst},
    {"AveragePool", vjp_average_pool},
    {"MaxPool", vjp_max_pool, kReadsInputs},
    {"Resize Upsample", vjp_resize, kReadsInputs},
};

}  // namespace

RuleRows image_rules() { return kImageRules; }

}  // namespace mpconvert
