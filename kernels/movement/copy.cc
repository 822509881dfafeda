#include "kernels/movement/copy.h"

#include <algorithm>
#include <array>

#include "core/parallel.h"
#include "kernels/kernel.h"

namespace mpconvert {
namespace {

struct Step {
  int64_t length, from, to;  // strides in bytes
};

// Each step is at least 2 long, so kMaxElements bounds their number.
constexpr size_t kMostSteps = 36;

template <size_t kBytes>
void copy_spaced(const std::byte* from, std::byte* to, Step step) {
  if (step.from == 0 && step.to == kBytes) {
    std::byte element[kBytes];
    std::memcpy(element, from, kBytes);
#pragma omp simd
    for (int64_t i = 0; i < step.length; ++i) std::memcpy(to + i * kBytes, element, kBytes);
    return;
  }
  for (int64_t i = 0; i < step.length; ++i) std::memcpy(to + i * step.to, from + i * step.from, kBytes);
}

// Copies step.length runs of `bytes` each.
void copy_runs(const std::byte* from, std::byte* to, Step step, int64_t bytes) {
  // clang-format off
  switch (bytes) {
    case 1: return copy_spaced<1>(from, to, step);
    case 2: return copy_spaced<2>(from, to, step);
    case 4: return copy_spaced<4>(from, to, step);
    case 8: return copy_spaced<8>(from, to, step);
    case 16: return copy_spaced<16>(from, to, step);
    default: for (int64_t i = 0; i < step.length; ++i) std::memcpy(to + i * step.to, from + i * step.from, bytes);
  }
  // clang-format on
}

template <size_t kBytes>
void pick_fixed(const std::byte* from, std::byte* to, std::span<const int64_t> positions) {
  for (size_t i = 0; i < positions.size(); ++i) std::memcpy(to + i * kBytes, from + positions[i] * kBytes, kBytes);
}

void pick_runs(const std::byte* from, std::byte* to, std::span<const int64_t> positions, int64_t bytes) {
  // clang-format off
  switch (bytes) {
    case 1: return pick_fixed<1>(from, to, positions);
    case 2: return pick_fixed<2>(from, to, positions);
    case 4: return pick_fixed<4>(from, to, positions);
    case 8: return pick_fixed<8>(from, to, positions);
    default: for (size_t i = 0; i < positions.size(); ++i) std::memcpy(to + i * bytes, from + positions[i] * bytes, bytes);
  }
  // clang-format on
}

// Calls body(row, first, count) on the pieces of [begin, end), which counts through rows of `length`.
template <class Body>
void for_each_row_piece(int64_t begin, int64_t end, int64_t length, const Body& body) {
  for (int64_t row = begin / length, first = begin % length; begin < end; ++row, first = 0) {
    const int64_t count = std::min(length - first, end - begin);
    body(row, first, count);
    begin += count;
  }
}

void copy_steps(const std::byte* from, std::byte* to, std::span<const Step> steps, int64_t run_bytes, int64_t grain) {
  const Step row = steps.back();
  const std::span<const Step> outer = steps.first(steps.size() - 1);
  int64_t runs = 1;
  for (const Step& step : steps) runs *= step.length;
  parallel_for(runs, grain, [&](int64_t begin, int64_t end) {
    std::array<int64_t, kMostSteps> position;
    int64_t source = 0, target = 0, rest = begin / row.length;
    for (size_t axis = outer.size(); axis-- > 0; rest /= outer[axis].length) {
      position[axis] = rest % outer[axis].length;
      source += position[axis] * outer[axis].from;
      target += position[axis] * outer[axis].to;
    }
    for_each_row_piece(begin, end, row.length, [&](int64_t, int64_t first, int64_t count) {
      copy_runs(from + source + first * row.from, to + target + first * row.to, {count, row.from, row.to}, run_bytes);
      for (size_t axis = outer.size(); axis-- > 0;) {
        source += outer[axis].from;
        target += outer[axis].to;
        if (++position[axis] < outer[axis].length) break;
        position[axis] = 0;
        source -= outer[axis].length * outer[axis].from;
        target -= outer[axis].length * outer[axis].to;
      }
    });
  });
}

bool is_contiguous(const Shape& shape, const Shape& strides) {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

}  // namespace

int64_t element_bytes(const Tensor& tensor) {
  const int bits = info(tensor.dtype()).bits;
  if (bits < 8) throw_unsupported_dtype(tensor.dtype());
  return bits / 8;
}

void copy_block(const Shape& shape, const Tensor& from, BlockLayout source, Tensor& to, BlockLayout target) {
  if (element_count(shape) == 0) return;
  const int64_t bytes = element_bytes(from);
  std::array<Step, kMostSteps> steps;
  size_t count = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Step step{shape[axis], source.strides[axis] * bytes, target.strides[axis] * bytes};
    if (count && steps[count - 1].from == step.from * step.length && steps[count - 1].to == step.to * step.length) {
      step.length *= steps[--count].length;
    }
    steps[count++] = step;
  }
  const int64_t run =
      count && steps[count - 1].from == bytes && steps[count - 1].to == bytes ? steps[--count].length : 1;
  const std::byte* in = from.bytes() + source.offset * bytes;
  std::byte* out = to.mutable_bytes() + target.offset * bytes;
  if (count) return copy_steps(in, out, {steps.data(), count}, run * bytes, grain_for(run));
  parallel_for(run, kElementsPerThread, [&](int64_t begin, int64_t end) {
    std::memcpy(out + begin * bytes, in + begin * bytes, (end - begin) * bytes);
  });
}

Tensor read_block(const Tensor& from, Shape shape, BlockLayout source) {
  if (element_count(shape) == 0) return {from.dtype(), std::move(shape)};
  if (is_contiguous(shape, source.strides)) return from.part(source.offset, std::move(shape));
  Tensor result(from.dtype(), std::move(shape));
  copy_block(result.shape(), from, source, result, {0, strides_of(result.shape())});
  return result;
}

Tensor narrow(const Tensor& tensor, size_t axis, int64_t start, int64_t length) {
  if (start < 0 || length < 0 || length > tensor.dim(axis) - start) {
    throw InputError(tensor, " has no ", length, " positions from ", start, " on axis ", axis);
  }
  Shape shape = tensor.shape();
  shape[axis] = length;
  const Shape strides = strides_of(tensor.shape());
  return read_block(tensor, std::move(shape), {start * strides[axis], strides});
}

Tensor take(const Tensor& tensor, size_t axis, std::span<const int64_t> positions) {
  const int64_t count = std::ssize(positions);
  if (count == 1) return narrow(tensor, axis, positions[0], 1);
  const AxisView view(tensor.shape(), axis);
  Shape shape = tensor.shape();
  shape[axis] = count;
  Tensor result(tensor.dtype(), std::move(shape));
  if (result.size() == 0) return result;
  const int64_t bytes = view.inner * element_bytes(tensor);
  std::byte* out = result.mutable_bytes();
  parallel_for(view.outer * count, grain_for(view.inner), [&](int64_t begin, int64_t end) {
    for_each_row_piece(begin, end, count, [&](int64_t row, int64_t first, int64_t length) {
      pick_runs(tensor.bytes() + row * view.length * bytes, out + (row * count + first) * bytes,
                positions.subspan(first, length), bytes);
    });
  });
  return result;
}

Tensor concatenate(std::span<const Tensor* const> parts, int64_t signed_axis) {
  if (parts.empty()) throw InputError("there is nothing to join");
  // Exporters join placeholders such as fp32[0] to tensors of any shape, and runtimes let them.
  const auto full = std::find_if(parts.begin(), parts.end(), [](const Tensor* part) { return part->size() > 0; });
  const Tensor& model = full == parts.end() ? *parts[0] : **full;
  const size_t axis = normalize_axis(signed_axis, model.rank());
  Shape shape = model.shape();
  shape[axis] = 0;
  for (const Tensor* part : parts) {
    bool fits = part->rank() == model.rank();
    for (size_t i = 0; fits && i < shape.size(); ++i) fits = i == axis || part->shape()[i] == shape[i];
    if (part->dtype() != model.dtype() || (!fits && part->size() > 0)) {
      throw InputError("can't join ", model, " and ", *part, " on axis ", axis);
    }
    if (fits) shape[axis] += part->shape()[axis];
  }
  if (shape[axis] == model.shape()[axis]) return model;

  const AxisView view(shape, axis);
  Tensor result(model.dtype(), std::move(shape));
  if (result.size() == 0) return result;
  const int64_t bytes = element_bytes(model), row = view.length * view.inner;
  std::byte* out = result.mutable_bytes();
  for (const Tensor* part : parts) {
    const int64_t run = part->size() / view.outer;
    if (run == 0) continue;
    if (view.outer == 1) {
      parallel_for(run, kElementsPerThread, [&](int64_t begin, int64_t end) {
        std::memcpy(out + begin * bytes, part->bytes() + begin * bytes, (end - begin) * bytes);
      });
    } else {
      const Step rows{view.outer, run * bytes, row * bytes};
      copy_steps(part->bytes(), out, {&rows, 1}, run * bytes, grain_for(run));
    }
    out += run * bytes;
  }
  return result;
}

Tensor filled(Shape shape, const Tensor& element) {
  if (element.size() != 1) throw InputError("expected one value to fill with, found ", element);
  Tensor result(element.dtype(), std::move(shape));
  const int64_t bytes = element_bytes(element);
  const Step all{result.size(), 0, bytes};
  copy_steps(element.bytes(), result.mutable_bytes(), {&all, 1}, bytes, kElementsPerThread);
  return result;
}

bool next_position(Shape& position, const Shape& shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++position[axis] < shape[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

}  // namespace mpconvert
