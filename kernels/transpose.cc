// Transpose.
#include <algorithm>
#include <numeric>

#include "core/cast.h"
#include "core/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/gemm.h"
#include "kernels/operand.h"
#include "kernels/vector_math.h"

namespace mpconvert {
namespace {

struct Axis {
  int64_t size, in_stride, out_stride;
};

void check_permutation(const Shape& perm, size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::is_permutation(axes.begin(), axes.end(), perm.begin(), perm.end())) {
    throw InputError("perm ", perm, " is not an order of ", rank, " axes");
  }
}

// In the output's order, without axes of size 1, and with those that stay neighbours merged.
std::vector<Axis> merged_axes(const Shape& shape, const Shape& perm) {
  const Shape strides = strides_of(shape);
  std::vector<Axis> axes;
  int64_t out_stride = element_count(shape);
  for (const int64_t from : perm) {
    if (shape[from] == 1) continue;
    out_stride /= shape[from];
    if (!axes.empty() && axes.back().in_stride == strides[from] * shape[from]) {
      axes.back() = {axes.back().size * shape[from], strides[from], out_stride};
    } else {
      axes.push_back({shape[from], strides[from], out_stride});
    }
  }
  return axes;
}

// Moves a matrix of elements of `width` bytes. Strides count elements.
void transpose_block(const std::byte* in, int64_t in_stride, std::byte* out, int64_t out_stride, int64_t rows,
                     int64_t columns, size_t width) {
  const auto move = [&](auto bytes) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(out + (column * out_stride + row) * bytes, in + (row * in_stride + column) * bytes, bytes);
      }
    }
  };
  switch (width) {
    case 1:
      return move(std::integral_constant<size_t, 1>());
    case 2:
      return move(std::integral_constant<size_t, 2>());
    case 4:
      if (reinterpret_cast<uintptr_t>(in) % 4 != 0) return move(width);
      return transpose_words(reinterpret_cast<const uint32_t*>(in), in_stride, reinterpret_cast<uint32_t*>(out),
                             out_stride, rows, columns);
    case 8:
      return move(std::integral_constant<size_t, 8>());
    default:
      return move(width);
  }
}

// Any permutation is a batch of matrix transpositions, between the axis that is last in the input and the one that is
// last in the output. If those are the same, whole rows are the elements.
void permute(const std::byte* in, std::byte* out, std::vector<Axis> axes, size_t width) {
  if (axes.back().in_stride == 1) {
    const int64_t row = axes.back().size;
    axes.pop_back();
    for (Axis& axis : axes) axis = {axis.size, axis.in_stride / row, axis.out_stride / row};
    width *= row;
  }
  const Axis rows = axes.back();
  axes.pop_back();
  const auto found = std::find_if(axes.begin(), axes.end(), [](const Axis& axis) { return axis.in_stride == 1; });
  const Axis columns = *found;
  axes.erase(found);

  constexpr int64_t kSide = 16;  // one cache line of floats
  const int64_t height = std::min(rows.size, std::max(kSide, kTile / 4 / columns.size));
  const int64_t breadth = std::min(columns.size, std::max(kSide, kTile / height));
  const int64_t down = (rows.size + height - 1) / height, across = (columns.size + breadth - 1) / breadth;
  int64_t blocks = down * across;
  for (const Axis& axis : axes) blocks *= axis.size;
  const auto grain = static_cast<int64_t>(4 * kElementGrain / (height * breadth * width));
  parallel_for(blocks, grain, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block % down * height, column = block / down % across * breadth;
      int64_t from = row * rows.in_stride + column, to = column * columns.out_stride + row;
      int64_t rest = block / down / across;
      for (auto axis = axes.rbegin(); axis != axes.rend(); rest /= axis->size, ++axis) {
        from += rest % axis->size * axis->in_stride;
        to += rest % axis->size * axis->out_stride;
      }
      transpose_block(in + from * width, rows.in_stride, out + to * width, columns.out_stride,
                      std::min(height, rows.size - row), std::min(breadth, columns.size - column), width);
    }
  });
}

Kernel make_transpose(Setup& setup) {
  return [given = setup.integers("perm")](Call& call) {
    const Tensor& input = call.input(0);
    const int64_t rank = input.rank();
    Shape perm = given;
    if (perm.empty()) {
      perm.resize(rank);
      std::iota(perm.rbegin(), perm.rend(), 0);
    }
    check_permutation(perm, rank);
    perm = stored_axes(call.inputs[0], perm);
    // An image that becomes channels-first only needs to be labelled so.
    bool relabels = rank >= 4 && perm[0] == 0 && perm[1] == rank - 1;
    for (int64_t axis = 2; axis < rank; ++axis) relabels &= perm[axis] == axis - 1;
    call.outputs[0] =
        relabels && input.dtype() == DType::fp32 ? from_channels_last(input) : Datum{transpose(input, perm)};
  };
}

constexpr Operator kTransposeRows[] = {{"Transpose", make_transpose, kAnyType | kAnyLayout}};

}  // namespace

Tensor transpose(const Tensor& tensor, const std::vector<int64_t>& perm) {
  check_permutation(perm, tensor.rank());
  Shape shape(perm.size());
  for (size_t axis = 0; axis < perm.size(); ++axis) shape[axis] = tensor.shape()[perm[axis]];
  if (tensor.size() == 0) return tensor.reshaped(shape);
  std::vector<Axis> axes = merged_axes(tensor.shape(), perm);
  if (axes.size() < 2) return tensor.reshaped(shape);
  if (info(tensor.dtype()).bits < 8) return cast(transpose(cast(tensor, DType::int8), perm), tensor.dtype());
  Tensor result(tensor.dtype(), shape);
  permute(tensor.bytes(), result.mutable_bytes(), std::move(axes), info(tensor.dtype()).bits / 8);
  return result;
}

OperatorRows transpose_operators() { return kTransposeRows; }

}  // namespace mpconvert
