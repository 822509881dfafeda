#include "kernels/operand.h"

#include <algorithm>
#include <numeric>

#include "core/cast.h"
#include "core/hash.h"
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

Tensor dense_once(const Datum& datum) { return datum.tensor.defined() ? dense(datum) : widened(datum.weight->load()); }

Tensor channels_last(const Datum& datum) {
  return datum.channels_last ? widened(datum.tensor) : channels_last(dense(datum));
}

Tensor channels_last(const Tensor& tensor) {
  if (tensor.rank() < 3) throw InputError("expected batch, channel and spatial axes, found ", tensor);
  return transpose(tensor, second_to_end(all_axes(tensor.rank())));
}

Tensor channels_first(const Tensor& tensor) { return transpose(tensor, last_to_second(all_axes(tensor.rank()))); }

Datum from_channels_last(Tensor tensor) { return {.tensor = std::move(tensor), .channels_last = true}; }

Tensor load_cached(const Weight& weight, bool widen) {
  widen &= is_half(weight.dtype());
  const Tensor tensor =
      cached_tensor(mix(weight.id(), uint64_t{widen}), [&] { return widen ? widened(weight.load()) : weight.load(); });
  return tensor.reshaped(weight.shape());
}

}  // namespace mpconvert
