// Operators that make a tensor from a few numbers.
#include <algorithm>
#include <cmath>

#include "kernels/arguments.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

Tensor constant_value(Setup& setup) {
  if (setup.has("value_float")) return Tensor::scalar(setup.real("value_float", 0));
  if (setup.has("value_int")) return Tensor::scalar(setup.integer("value_int"));
  if (setup.has("value_floats")) return Tensor::vector(setup.reals("value_floats"));
  if (setup.has("value_ints")) return Tensor::vector(setup.integers("value_ints"));
  if (!setup.has("value")) throw UnsupportedError("a sparse or string value");
  return setup.tensor("value");
}

Kernel constant(Setup& setup) {
  return [value = constant_value(setup)](Call& call) { call.set(0, value); };
}

Kernel constant_of_shape(Setup& setup) {
  return [value = setup.has("value") ? setup.tensor("value") : Tensor::scalar(0.F)](Call& call) {
    const bool packed = info(value.dtype()).bits < 8;
    call.set(0, cast(filled(to_integers(call.input(0)), packed ? cast(value, DType::fp32) : value), value.dtype()));
  };
}

template <class T>
Tensor count_up(T start, T limit, T delta) {
  if (delta == 0) throw InputError("delta is 0");
  // As in ONNX's shape inference, a float range's length comes from a difference in T and a quotient in double.
  using Difference = std::conditional_t<std::is_integral_v<T>, __int128, T>;
  const double count =
      std::ceil(static_cast<double>(static_cast<Difference>(limit) - start) / static_cast<double>(delta));
  if (!(count <= kMaxElements))
    throw InputError("the range from ", start, " to ", limit, " by ", delta, " is too long");
  Tensor result(dtype_of<T>(), {count > 0 ? static_cast<int64_t>(count) : 0});
  T* out = result.mutable_data<T>();
  for (int64_t i = 0; i < result.size(); ++i) out[i] = start + static_cast<T>(i) * delta;
  return result;
}

Kernel range(Setup& setup) {
  if (dtype_attribute(setup, "stash_type", DType::fp32) != DType::fp32)
    throw UnsupportedError("stash_type other than fp32");
  return [](Call& call) {
    const DType dtype = call.input(0).dtype();
    const auto integer = [&](size_t index) { return to_integer(call.input(index)); };
    const auto number = [&](size_t index) { return to_number(call.input(index)); };
    if (is_integer(dtype)) return call.set(0, cast(count_up(integer(0), integer(1), integer(2)), dtype));
    if (dtype == DType::fp64) return call.set(0, count_up(number(0), number(1), number(2)));
    call.set(0, count_up<float>(number(0), number(1), number(2)));
  };
}

Kernel eye_like(Setup& setup) {
  return [dtype = dtype_attribute(setup, "dtype", DType::undefined),
          k = checked_extent(setup.integer("k", 0), "k")](Call& call) {
    const Tensor& x = call.input(0);
    require_rank(x, 2, "the input");
    Tensor y = Tensor::zeros(DType::uint8, x.shape());
    const int64_t rows = x.dim(0), columns = x.dim(1);
    for (int64_t row = std::max<int64_t>(-k, 0); row < std::min(rows, columns - k); ++row) {
      y.mutable_data<uint8_t>()[row * columns + row + k] = 1;
    }
    call.set(0, cast(y, dtype == DType::undefined ? x.dtype() : dtype));
  };
}

Kernel one_hot(Setup& setup) {
  return [signed_axis = setup.integer("axis", -1), wraps = setup.opset() >= 11](Call& call) {
    const Tensor& values = call.input(2);
    require_shape(values, {2}, "values");
    const std::vector<int64_t> indices = to_integers(call.input(0));
    Shape shape = call.input(0).shape();
    const size_t axis = normalize_axis(signed_axis, std::ssize(shape) + 1);
    shape.insert(shape.begin() + axis, to_integer(call.input(1)));
    Tensor y = filled(shape, values.part(0, {}));
    const AxisView view(shape, axis);
    const int64_t bytes = element_bytes(values);
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      const int64_t index = indices[i] < 0 && wraps ? indices[i] + view.length : indices[i];
      if (index < 0 || index >= view.length) continue;
      const int64_t position = (i / view.inner * view.length + index) * view.inner + i % view.inner;
      std::memcpy(y.mutable_bytes() + position * bytes, values.bytes() + bytes, bytes);
    }
    call.set(0, std::move(y));
  };
}

constexpr Operator kGenerateRows[] = {
    {"Constant", constant, kAnyType},
    {"ConstantOfShape", constant_of_shape, kAnyType},
    {"EyeLike", eye_like, kAnyType},
    {"OneHot", one_hot, kAnyType},
    {"Range", range},
};

}  // namespace

OperatorRows generate_operators() { return kGenerateRows; }

}  // namespace mpconvert
