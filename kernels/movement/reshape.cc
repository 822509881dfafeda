// Operators that read or change a shape, and leave the elements where they are.
#include <algorithm>

#include "graph/graph.h"
#include "kernels/arguments.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

Kernel identity(Setup&) {
  return [](Call& call) {
    if (call.inputs.empty() || call.outputs.empty()) throw InputError("one input and one output are required");
    call.outputs[0] = call.inputs[0];
  };
}

void refuse_training(bool training, double ratio) {
  if (training && ratio != 0) throw UnsupportedError("training_mode=1");
}

Kernel dropout(Setup& setup) {
  setup.ignore("seed");
  setup.ignore("ratio");
  const Weight *ratio = setup.node().constant_input(1), *training = setup.node().constant_input(2);
  if (training && (ratio || !setup.has_input(1))) {
    refuse_training(to_integer(training->load()), ratio ? to_number(ratio->load()) : 0.5);
  }
  return [has_mask = setup.has_output(1), boolean_mask = setup.opset() >= 10](Call& call) {
    if (call.optional(2)) refuse_training(to_integer(call.input(2)), number_input(call, 1, 0.5));
    const Tensor& x = call.input(0);
    if (has_mask) call.set(1, filled(x.shape(), cast(Tensor::scalar(true), boolean_mask ? DType::boolean : x.dtype())));
    call.set(0, x);
  };
}

Kernel shape_vector(Setup& setup) {
  return [start = setup.integer("start", 0), end = setup.integer("end", INT64_MAX)](Call& call) {
    const Tensor& x = call.input(0);
    const auto clamp = [&](int64_t axis) {
      return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
    };
    const int64_t first = clamp(start), count = std::max<int64_t>(clamp(end) - first, 0);
    call.set(0, Tensor::copy_of(DType::int64, {count}, x.shape().data() + first, count * sizeof(int64_t)));
  };
}

Kernel element_total(Setup&) {
  return [](Call& call) { call.set(0, Tensor::scalar(call.input(0).size())); };
}

Kernel reshape(Setup& setup) {
  return [allow_zero = setup.integer("allowzero", 0) != 0](Call& call) {
    const Tensor& x = call.input(0);
    Shape shape = to_integers(call.input(1));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 0 && !allow_zero) shape[axis] = x.dim(static_cast<int64_t>(axis));
    }
    if (const auto free = std::find(shape.begin(), shape.end(), -1); free != shape.end()) {
      *free = 1;
      const int64_t known = element_count(shape);
      if (known == 0 || x.size() % known != 0)
        throw InputError("can't reshape ", x, " to ", to_integers(call.input(1)));
      *free = x.size() / known;
    }
    call.set(0, x.reshaped(std::move(shape)));
  };
}

Kernel flatten(Setup& setup) {
  return [axis = setup.integer("axis", 1)](Call& call) {
    const Tensor& x = call.input(0);
    const size_t cut = axis == x.rank() ? axis : normalize_axis(axis, x.rank());
    const std::span<const int64_t> shape = x.shape();
    call.set(0, x.reshaped({element_count(shape.first(cut)), element_count(shape.subspan(cut))}));
  };
}

Kernel squeeze(Setup& setup) {
  return [listed = IntegerList(setup, "axes", 1, 13)](Call& call) {
    const Tensor& x = call.input(0);
    const std::vector<int64_t> axes = listed(call);
    Shape shape = x.shape();
    for (const int64_t axis : axes) {
      if (x.dim(axis) != 1) throw InputError("can't squeeze axis ", axis, " of ", x);
      shape[normalize_axis(axis, x.rank())] = -1;
    }
    std::erase(shape, axes.empty() ? 1 : -1);
    call.set(0, x.reshaped(std::move(shape)));
  };
}

Kernel unsqueeze(Setup& setup) {
  return [listed = IntegerList(setup, "axes", 1, 13)](Call& call) {
    const Tensor& x = call.input(0);
    const std::vector<int64_t> axes = listed(call);
    Shape shape(x.rank() + axes.size(), -1);
    for (const int64_t axis : axes) {
      int64_t& size = shape[normalize_axis(axis, std::ssize(shape))];
      if (size == 1) throw InputError("axis ", axis, " is given twice");
      size = 1;
    }
    auto next = x.shape().begin();
    for (int64_t& size : shape) size = size == 1 ? 1 : *next++;
    call.set(0, x.reshaped(std::move(shape)));
  };
}

Kernel bit_cast(Setup& setup) {
  return [to = dtype_attribute(setup, "to", DType::undefined)](Call& call) {
    const Tensor& x = call.input(0);
    if (info(to).bits != info(x.dtype()).bits) throw InputError(x, " and ", to, " differ in width");
    // A bool may hold only 0 or 1.
    const DType stored = to == DType::boolean ? DType::uint8 : to;
    call.set(0, cast(Tensor::copy_of(stored, x.shape(), x.bytes(), x.byte_size()), to));
  };
}

constexpr Operator kReshapeRows[] = {
    {"BitCast", bit_cast, kAnyType},   {"Dropout", dropout, kAnyType}, {"Flatten", flatten, kAnyType},
    {"Identity", identity, kAnyType},  {"Reshape", reshape, kAnyType}, {"Shape", shape_vector, kAnyType},
    {"Size", element_total, kAnyType}, {"Squeeze", squeeze, kAnyType}, {"Unsqueeze", unsqueeze, kAnyType},
};

}  // namespace

OperatorRows reshape_operators() { return kReshapeRows; }

}  // namespace mpconvert
