#include "kernels/operand.h"

#include <algorithm>
#include <numeric>

#include "core/cast.h"
#include "core/half.h"
#include "core/hash.h"
#include "core/parallel.h"
#include "graph/weight.h"
#include "kernels/cache.h"
#include "kernels/gemm.h"

namespace mpconvert {
namespace {

Shape all_axes(int64_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape second_to_end(Shape list) {
  std::rotate(list.begin() + 1, list.begin() + 2, list.end());
  return list;
}

Shape last_to_second(Shape list) {
  std::rotate(list.begin() + 1, list.end() - 1, list.end());
  return list;
}

Tensor widened(const Tensor& tensor) { return is_half(tensor.dtype()) ? cast(tensor, DType::fp32) : tensor; }

// Part by part where it can, so that a weight that is narrowed on the fly is not held three times over.
Tensor load_widened(const Weight& weight) {
  constexpr int64_t kPart = 1 << 16;
  if (!is_half(weight.dtype()) || !weight.loads_in_parts()) return widened(weight.load());
  Tensor wide(DType::fp32, weight.shape());
  parallel_for(weight.size(), kPart, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; at += kPart) {
      const Tensor part = weight.load_part(at, std::min(kPart, end - at));
      decode_half(weight.dtype(), reinterpret_cast<const uint16_t*>(part.bytes()), wide.mutable_data<float>() + at,
                  part.size());
    }
  });
  return wide;
}

}  // namespace

const Datum& operand(const Call& call, size_t index) {
  if (index >= call.inputs.size() || !call.inputs[index].weight) call.input(index);
  return call.inputs[index];
}

Shape shape_of(const Datum& datum) {
  if (datum.channels_last) return last_to_second(datum.tensor.shape());
  return datum.weight ? datum.weight->shape() : datum.tensor.shape();
}

DType compute_dtype(const Datum& datum) {
  const DType dtype = datum.weight ? datum.weight->dtype() : datum.tensor.dtype();
  return is_half(dtype) ? DType::fp32 : dtype;
}

Tensor dense(const Datum& datum) {
  if (!datum.tensor.defined()) return datum.weight ? load_cached(*datum.weight, true) : Tensor();
  const Tensor wide = widened(datum.tensor);
  return datum.channels_last ? channels_first(wide) : wide;
}

void load_inputs(Call& call, std::initializer_list<size_t> indices) {
  for (const size_t index : indices) {
    if (index < call.inputs.size() && call.inputs[index].weight) call.inputs[index].tensor = dense(call.inputs[index]);
  }
}

Tensor dense_once(const Datum& datum) { return datum.tensor.defined() ? dense(datum) : load_widened(*datum.weight); }

Tensor channels_last(const Datum& datum) {
  return datum.channels_last ? widened(datum.tensor) : channels_last(dense(datum));
}

Tensor channels_last(const Tensor& tensor) {
  if (tensor.rank() < 3) throw InputError("expected batch, channel and spatial axes, found ", tensor);
  return transpose(tensor, second_to_end(all_axes(tensor.rank())));
}

Tensor channels_first(const Tensor& tensor) { return transpose(tensor, last_to_second(all_axes(tensor.rank()))); }

Datum from_channels_last(Tensor tensor) { return {.tensor = std::move(tensor), .channels_last = true}; }

int64_t stored_axis(const Datum& datum, int64_t axis) {
  return !datum.channels_last || axis == 0 ? axis : axis == 1 ? datum.tensor.rank() - 1 : axis - 1;
}

Shape stored_axes(const Datum& datum, Shape axes) {
  for (int64_t& axis : axes) axis = stored_axis(datum, axis);
  return axes;
}

Datum laid_out_as(const Datum& input, Tensor result) {
  return {.tensor = std::move(result), .channels_last = input.channels_last};
}

Tensor load_cached(const Weight& weight, bool widen) {
  widen &= is_half(weight.dtype());
  const Tensor tensor =
      cached_tensor(mix(weight.id(), uint64_t{widen}), [&] { return widen ? load_widened(weight) : weight.load(); });
  return tensor.reshaped(weight.shape());
}

}  // namespace mpconvert
