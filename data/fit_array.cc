#include "data/fit_array.h"

#include <algorithm>

#include "core/cast.h"

namespace mpconvert {
namespace {

bool accepts(const Dim& dim, int64_t size) { return dim.size < 0 || dim.size == size; }

// Puts a 1 at the first axis if `adds_batch`, then at the axes that are always 1, until the ranks agree.
std::optional<Shape> pad_shape(const Shape& shape, const ModelInput& input, bool adds_batch) {
  Shape padded;
  size_t used = 0;
  for (size_t axis = 0; axis < input.rank(); ++axis) {
    const bool is_short = shape.size() - used < input.rank() - axis;
    const bool inserts =
        is_short && (axis == 0 ? adds_batch : input.dim(axis).size == 1 || names_batch(input.dim(axis)));
    if (!inserts && used == shape.size()) return {};
    padded.push_back(inserts ? 1 : shape[used++]);
    if (!accepts(input.dim(axis), padded.back())) return {};
  }
  return padded;
}

bool fits_when_rotated(Shape shape, const ModelInput& input, bool last_to_front) {
  if (shape.size() < 3 || input.rank() != 4) return false;
  std::rotate(shape.end() - 3, last_to_front ? shape.end() - 1 : shape.end() - 2, shape.end());
  return fit_shape(Shape(shape.end() - 3, shape.end()), input).has_value();
}

}  // namespace

std::optional<Shape> fit_shape(const Shape& shape, const ModelInput& input) {
  if (!input.type.shape) return shape;
  if (input.rank() == 0 && shape == Shape{1}) return Shape{};
  if (shape.size() > input.rank()) return {};
  const bool batch_is_first = !(input.sequence_first && shape.size() < input.rank() && input.rank() > 2);
  const auto likelier = pad_shape(shape, input, batch_is_first);
  return likelier ? likelier : pad_shape(shape, input, !batch_is_first);
}

Tensor fit_type(const Tensor& tensor, const ModelInput& input) {
  if (tensor.dtype() == input.dtype()) return tensor;
  if (tensor.dtype() == DType::string || input.dtype() == DType::string) {
    throw InputError("input ", quote(input.name), " expects ", input.type, ", found ",
                     tensor.dtype() == DType::string ? "text; tokenize it, or give it as a file of text" : "numbers");
  }
  if (tensor.dtype() == DType::uint8 && is_float(input.dtype()) && input.role == InputRole::picture) {
    throw InputError("input ", quote(input.name), " expects ", input.type, ", found ", tensor,
                     ", which looks like raw pixels; scale them as the model needs and save them as float32");
  }
  const Tensor fitted = cast(tensor, input.dtype());
  if (is_float(input.dtype())) return fitted;
  const Tensor before = cast(tensor, DType::fp64), after = cast(fitted, DType::fp64);
  const auto found = before.values<double>();
  const auto changed = std::mismatch(found.begin(), found.end(), after.data<double>()).first;
  if (changed != found.end()) {
    throw InputError("input ", quote(input.name), " expects ", input.type, ", found ", tensor, " with the value ",
                     *changed, ", which that type can't hold");
  }
  return fitted;
}

InputError mismatch(const StoredArray& array, const ModelInput& input) {
  const std::string_view advice =
      fits_when_rotated(array.shape, input, true)
          ? "; it looks like NHWC where the model takes NCHW, so move the channels in front of height and width"
      : fits_when_rotated(array.shape, input, false)
          ? "; it looks like NCHW where the model takes NHWC, so move the channels last"
          : "";
  return InputError("input ", quote(input.name), " expects ", input.type, ", found ", array.dtype, array.shape, advice);
}

}  // namespace mpconvert
