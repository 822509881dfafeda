#include "kernels/geometry.h"

#include <algorithm>
#include <utility>

namespace mpconvert {
namespace {

constexpr int64_t kLargestAttribute = 1 << 30;

Shape checked_list(std::string_view name, const Shape& given, size_t size, int64_t fallback, int64_t lowest) {
  if (!given.empty() && given.size() != size) throw InputError(name, " must have ", size, " entries, but is ", given);
  for (const int64_t entry : given) {
    if (entry < lowest || entry > kLargestAttribute) throw InputError(name, " is out of range: ", given);
  }
  return given.empty() ? Shape(size, fallback) : given;
}

int64_t divide_up(int64_t above, int64_t below) { return above > 0 ? (above + below - 1) / below : above / below; }
int64_t divide_down(int64_t above, int64_t below) { return -divide_up(-above, below); }

}  // namespace

Window read_window(Setup& setup) {
  Window window = {setup.integers("kernel_shape"), setup.integers("strides"), setup.integers("dilations"),
                   setup.integers("pads")};
  // Some exporters write an empty text for the default.
  if (!setup.text("auto_pad", "").empty()) {
    window.auto_pad =
        static_cast<Window::AutoPad>(setup.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}));
  }
  window.group = setup.integer("group", 1);
  if (window.group < 1 || window.group > kLargestAttribute) throw InputError("group is out of range: ", window.group);
  return window;
}

Geometry unplaced_geometry(const Window& window, Shape input, Shape kernel) {
  const size_t rank = input.size();
  if (kernel.size() != rank || (!window.kernel.empty() && window.kernel != kernel)) {
    throw InputError("a kernel of shape ", kernel, " does not fit the input or kernel_shape");
  }
  const Shape pads =
      checked_list("pads", window.auto_pad == Window::AutoPad::none ? window.pads : Shape(), 2 * rank, 0, 0);
  const auto middle = pads.begin() + static_cast<int64_t>(rank);
  return {.input = std::move(input),
          .kernel = checked_list("kernel_shape", kernel, rank, 1, 1),
          .strides = checked_list("strides", window.strides, rank, 1, 1),
          .dilations = checked_list("dilations", window.dilations, rank, 1, 1),
          .pad_begin = Shape(pads.begin(), middle),
          .pad_end = Shape(middle, pads.end())};
}

void split_padding(Geometry& geometry, size_t axis, int64_t total, bool upper) {
  geometry.pad_begin[axis] = upper ? divide_down(total, 2) : total - divide_down(total, 2);
  geometry.pad_end[axis] = total - geometry.pad_begin[axis];
}

Geometry window_geometry(const Window& window, Shape input, Shape kernel, bool ceil_mode) {
  using enum Window::AutoPad;
  Geometry geometry = unplaced_geometry(window, std::move(input), std::move(kernel));
  for (size_t axis = 0; axis < geometry.rank(); ++axis) {
    const int64_t size = geometry.input[axis], stride = geometry.strides[axis], reach = geometry.reach(axis);
    if (window.auto_pad == same_upper || window.auto_pad == same_lower) {
      const int64_t total = (divide_up(size, stride) - 1) * stride + reach - size;
      split_padding(geometry, axis, std::max<int64_t>(total, 0), window.auto_pad == same_upper);
    }
    const int64_t room = size + geometry.pad_begin[axis] + geometry.pad_end[axis] - reach;
    int64_t count = (ceil_mode ? divide_up(room, stride) : divide_down(room, stride)) + 1;
    // No window may start in the padding at the end.
    if (ceil_mode && (count - 1) * stride >= size + geometry.pad_begin[axis]) --count;
    if (count < 0 || (count == 0 && size > 0)) {
      throw InputError("the window ", geometry.kernel, " is larger than the padded input ", geometry.input);
    }
    geometry.output.push_back(count);
  }
  return geometry;
}

Geometry transposed_geometry(const Window& window, const Shape& sizes, Shape kernel, Shape extra, Shape wanted) {
  using enum Window::AutoPad;
  Geometry geometry = unplaced_geometry(window, sizes, std::move(kernel));
  geometry.output = sizes;
  if (extra.empty()) extra.resize(sizes.size());
  if (wanted.size() == sizes.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (extra.size() != sizes.size() || (!wanted.empty() && wanted.size() != sizes.size())) {
    throw InputError("output_padding and output_shape must have one entry for each spatial axis");
  }
  element_count(extra);
  element_count(wanted);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t stretched = element_count(Shape{sizes[axis], geometry.strides[axis]});
    const int64_t full = stretched - geometry.strides[axis] + extra[axis] + geometry.reach(axis);
    const bool same = window.auto_pad == same_upper || window.auto_pad == same_lower;
    if (same || !wanted.empty()) {
      geometry.input[axis] = wanted.empty() ? stretched : wanted[axis];
      split_padding(geometry, axis, std::max<int64_t>(full - geometry.input[axis], 0), window.auto_pad == same_upper);
    } else {
      geometry.input[axis] = full - geometry.pad_begin[axis] - geometry.pad_end[axis];
    }
    // Negative where the result reaches beyond the last window.
    geometry.pad_end[axis] = full - extra[axis] - geometry.input[axis] - geometry.pad_begin[axis];
  }
  return geometry;
}

Shape spatial_axes(const Tensor& channels_last) {
  return {channels_last.shape().begin() + 1, channels_last.shape().end() - 1};
}

Shape image_shape(int64_t batch, const Shape& spatial, int64_t channels) {
  Shape shape = {batch};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  shape.push_back(channels);
  return shape;
}

void Taps::move_to(int64_t output_pixel) {
  if (std::exchange(at_, output_pixel) + 1 == output_pixel && slides_-- > 0) {
    for (int64_t& offset : offsets) offset += geometry_.strides.back() * channels_;
    return;
  }
  offsets.assign(1, 0);
  positions.assign(1, 0);
  padded_count = 1;
  int64_t pixel_stride = channels_, position_stride = 1;
  for (size_t axis = geometry_.rank(); axis-- > 0;) {
    const int64_t size = geometry_.input[axis], kernel = geometry_.kernel[axis], dilation = geometry_.dilations[axis];
    const int64_t start = output_pixel % geometry_.output[axis] * geometry_.strides[axis] - geometry_.pad_begin[axis];
    if (axis + 1 == geometry_.rank()) {
      slides_ = start < 0 ? 0
                          : std::min((size - start - geometry_.reach(axis)) / geometry_.strides[axis],
                                     geometry_.output[axis] - 1 - output_pixel % geometry_.output[axis]);
    }
    output_pixel /= geometry_.output[axis];
    const auto taps_before = [&](int64_t limit) {
      return std::clamp<int64_t>(dilation == 1 ? limit - start : divide_up(limit - start, dilation), 0, kernel);
    };
    const int64_t first = taps_before(0), count = taps_before(size) - first;
    padded_count *= taps_before(size + geometry_.pad_end[axis]);
    // Each tap of this axis gets a copy of the list so far. The first copy overwrites it, so that comes last.
    const size_t inner = offsets.size();
    offsets.resize(inner * count);
    positions.resize(inner * count);
    for (int64_t tap = count; tap-- > 0;) {
      for (size_t i = 0; i < inner; ++i) {
        offsets[tap * inner + i] = offsets[i] + (start + (first + tap) * dilation) * pixel_stride;
        positions[tap * inner + i] = positions[i] + (first + tap) * position_stride;
      }
    }
    pixel_stride *= size;
    position_stride *= kernel;
  }
}

}  // namespace mpconvert
