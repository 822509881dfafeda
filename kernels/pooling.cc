// The pools. They work channels-last, where each tap of a window is a run of floats.
#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/half.h"
#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/context.h"
#include "kernels/geometry.h"
#include "kernels/operand.h"
#include "kernels/vector_math.h"

namespace mpconvert {
namespace {

enum class Statistic : uint8_t { maximum, mean, norm };

struct Pool {
  Statistic statistic;
  Window window;  // without a kernel, it is the whole image
  bool ceil_mode = false, counts_padding = false, column_major = false, wants_indices = false;
  float p = 2;
};

Tensor magnitudes_to_power(const Tensor& input, float p) {
  Tensor result = input.clone();
  for (float& x : result.mutable_values<float>()) x = p == 2 ? x * x : std::pow(std::fabs(x), p);
  return result;
}

// Part by part: long sums lose less and stay in the cache that way. A 16-bit accumulator is rounded after each term.
void combine_taps(VectorOp op, const float* image, std::span<const int64_t> offsets, float* out, int64_t channels,
                  DType accumulator) {
  const size_t part = is_half(accumulator) ? 1 : 32;
  combine_rows(op, image, offsets.first(std::min(part, offsets.size())), out, channels);
  if (offsets.size() <= part) return;
  std::vector<float> partial(channels);
  for (size_t at = part; at < offsets.size(); at += part) {
    combine_rows(op, image, offsets.subspan(at, std::min(part, offsets.size() - at)), partial.data(), channels);
    apply_vector_op(op, out, partial.data(), 0, 0, out, channels);
    if (is_half(accumulator)) round_to_half(accumulator, out, out, channels);
  }
}

int64_t column_major_position(int64_t pixel, const Shape& sizes) {
  int64_t position = 0;
  for (size_t axis = sizes.size(); axis-- > 0; pixel /= sizes[axis])
    position = position * sizes[axis] + pixel % sizes[axis];
  return position;
}

// The flat position, in the channels-first input, of the first largest element of each channel.
void find_indices(const Pool& pool, const Geometry& geometry, const float* image, std::span<const int64_t> offsets,
                  int64_t item, std::span<int64_t> indices) {
  const auto channels = static_cast<int64_t>(indices.size());
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto smaller = [&](int64_t a, int64_t b) { return image[a + channel] < image[b + channel]; };
    const int64_t pixel = offsets.empty() ? 0 : *std::max_element(offsets.begin(), offsets.end(), smaller) / channels;
    indices[channel] = (item * channels + channel) * element_count(geometry.input) +
                       (pool.column_major ? column_major_position(pixel, geometry.input) : pixel);
  }
}

void run_pool(const Pool& pool, Call& call) {
  const DType dtype = call.input(0).dtype();
  if (dtype != DType::fp32 && dtype != DType::int8 && dtype != DType::uint8) throw_unsupported_dtype(dtype);
  Tensor input = cast(channels_last(call.inputs[0]), DType::fp32);
  if (pool.statistic == Statistic::norm) input = magnitudes_to_power(input, pool.p);
  const Shape sizes = spatial_axes(input);
  const Geometry geometry =
      window_geometry(pool.window, sizes, pool.window.kernel.empty() ? sizes : pool.window.kernel, pool.ceil_mode);
  const int64_t channels = input.dim(-1), in_pixels = element_count(sizes), out_pixels = element_count(geometry.output);
  Tensor result(DType::fp32, image_shape(input.dim(0), geometry.output, channels));
  Tensor indices = pool.wants_indices ? Tensor(DType::int64, result.shape()) : Tensor();
  const int64_t count = channels ? result.size() / channels : 0;
  const int64_t grain = kElementGrain / element_count(geometry.kernel) / (channels + 16);
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    Taps taps(geometry, channels);
    for (int64_t at = begin; at < end; ++at) {
      const int64_t item = at / out_pixels;
      const float* image = input.data<float>() + item * in_pixels * channels;
      float* out = result.mutable_data<float>() + at * channels;
      taps.move_to(at - item * out_pixels);
      const std::vector<int64_t>& offsets = taps.offsets;
      if (offsets.empty()) {
        std::fill_n(out, channels, pool.statistic == Statistic::maximum ? static_cast<float>(info(dtype).lowest) : 0);
      } else if (pool.statistic == Statistic::maximum) {
        combine_taps(VectorOp::maximum, image, offsets, out, channels, DType::undefined);
      } else {
        combine_taps(VectorOp::add, image, offsets, out, channels, call.context->accumulator);
        const auto terms = static_cast<float>(pool.counts_padding ? taps.padded_count : offsets.size());
        if (pool.statistic == Statistic::mean) normalize_row(out, 0, 1 / terms, nullptr, nullptr, out, channels);
      }
      if (pool.wants_indices) {
        find_indices(pool, geometry, image, offsets, item,
                     indices.mutable_values<int64_t>().subspan(at * channels, channels));
      }
    }
  });
  if (pool.statistic == Statistic::norm) result = magnitudes_to_power(result, 1 / pool.p);
  call.outputs[0] = from_channels_last(cast(result, dtype));
  if (pool.wants_indices) call.set(1, channels_first(indices));
}

Kernel make_pool(Setup& setup, Statistic statistic, bool global) {
  if (!is_integer(setup.input_dtype(0))) require_compute_float(setup);
  Pool pool = {statistic};
  if (!global) {
    pool.window = read_window(setup);
    if (pool.window.kernel.empty()) throw InputError("attribute kernel_shape is required");
    pool.ceil_mode = setup.integer("ceil_mode", 0);
  }
  if (statistic == Statistic::mean) pool.counts_padding = setup.integer("count_include_pad", 0);
  if (statistic == Statistic::maximum) pool.column_major = setup.integer("storage_order", 0);
  if (statistic == Statistic::norm) pool.p = static_cast<float>(setup.integer("p", 2));
  pool.wants_indices = setup.has_output(1);
  return [pool](Call& call) { run_pool(pool, call); };
}

template <Statistic kStatistic, bool kGlobal>
Kernel make(Setup& setup) {
  return make_pool(setup, kStatistic, kGlobal);
}

constexpr Operator kPoolingRows[] = {
    {"MaxPool", make<Statistic::maximum, false>, kAnyLayout},
    {"AveragePool", make<Statistic::mean, false>, kAnyLayout},
    {"LpPool", make<Statistic::norm, false>, kAnyLayout},
    {"GlobalMaxPool", make<Statistic::maximum, true>, kAnyLayout},
    {"GlobalAveragePool", make<Statistic::mean, true>, kAnyLayout},
    {"GlobalLpPool", make<Statistic::norm, true>, kAnyLayout},
};

}  // namespace

OperatorRows pooling_operators() { return kPoolingRows; }

}  // namespace mpconvert
