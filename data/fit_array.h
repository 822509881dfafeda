// Fits an array, as someone saved it, to a model's input.
#pragma once

#include "data/model_inputs.h"
#include "data/stored_array.h"

namespace mpconvert {

// `shape` with the axes of size 1 put back that the input has and it lacks. Absent if it does not fit.
std::optional<Shape> fit_shape(const Shape& shape, const ModelInput& input);

// In the input's element type. An InputError if that would change a value by more than rounding a float.
Tensor fit_type(const Tensor& tensor, const ModelInput& input);

// Says what was expected, what was found and, if it is a known mistake, how to mend it.
InputError mismatch(const StoredArray& array, const ModelInput& input);

}  // namespace mpconvert
