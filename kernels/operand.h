// Inputs as kernels with kAnyLayout or kLoadsWeights get them: perhaps channels-last, perhaps not loaded yet.
#pragma once

#include "kernels/kernel.h"

namespace mpconvert {

// An InputError if it is omitted or no tensor.
const Datum& operand(const Call& call, size_t index);
// As the graph sees it, whatever the layout.
Shape shape_of(const Datum& datum);
// The type that kernels compute it in: fp32 for the 16-bit floats.
DType compute_dtype(const Datum& datum);

// Dense and row-major, with 16-bit floats widened. A constant comes from the process's cache.
Tensor dense(const Datum& datum);
// The same as [N, ..., C].
Tensor channels_last(const Datum& datum);
// Makes these inputs dense(), so that Call::input() gives them.
void load_inputs(Call& call, std::initializer_list<size_t> indices);
// From [N, C, ...] to [N, ..., C], and back.
Tensor channels_last(const Tensor& tensor);
Tensor channels_first(const Tensor& tensor);
// From [N, ..., C].
Datum from_channels_last(Tensor tensor);

// Where the graph's axes lie in `datum.tensor`. They must be in range, and not negative.
int64_t stored_axis(const Datum& datum, int64_t axis);
Shape stored_axes(const Datum& datum, Shape axes);
// A result whose axes lie as the input's do.
Datum laid_out_as(const Datum& input, Tensor result);

// As dense(), but not cached: for a constant that is about to be cached in another form.
Tensor dense_once(const Datum& datum);
// The constant through the process's cache, with 16-bit floats widened if `widen`.
Tensor load_cached(const Weight& weight, bool widen);

}  // namespace mpconvert
