// Padding and cropping.
#include <algorithm>

#include "kernels/arguments.h"
#include "kernels/movement/copy.h"
#include "kernels/operand.h"

namespace mpconvert {
namespace {

enum class PadMode : uint8_t { constant, reflect, edge, wrap };

// Elements to add at both ends of each axis. Negative numbers remove them.
struct Margins {
  explicit Margins(int64_t rank) : before(rank), after(rank) {}
  Shape before, after;
};

Tensor pad_with_value(const Tensor& x, const Margins& margins, const Tensor& value) {
  Shape shape = x.shape(), kept = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += margins.before[axis] + margins.after[axis];
  Tensor y = filled(std::move(shape), value);
  const Shape from = strides_of(x.shape()), to = strides_of(y.shape());
  int64_t source = 0, target = 0;
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    const int64_t cropped = std::max<int64_t>(-margins.before[axis], 0);
    kept[axis] += std::min<int64_t>(margins.after[axis], 0) - cropped;
    if (kept[axis] <= 0) return y;
    source += cropped * from[axis];
    target += std::max<int64_t>(margins.before[axis], 0) * to[axis];
  }
  copy_block(kept, x, {source, from}, y, {target, to});
  return y;
}

int64_t fold_position(int64_t position, int64_t length, PadMode mode) {
  if (mode == PadMode::edge || length == 1) return std::clamp<int64_t>(position, 0, length - 1);
  const int64_t period = mode == PadMode::wrap ? length : 2 * (length - 1);
  position = (position % period + period) % period;
  return position < length ? position : period - position;
}

Tensor pad_from_input(Tensor x, const Margins& margins, PadMode mode) {
  for (size_t axis = x.rank(); axis-- > 0;) {
    const int64_t before = margins.before[axis], after = margins.after[axis];
    const int64_t start = std::max<int64_t>(-before, 0), length = x.shape()[axis] - start + std::min<int64_t>(after, 0);
    if (length != x.shape()[axis]) x = narrow(x, axis, start, length);
    if (before <= 0 && after <= 0) continue;
    if (length == 0) throw InputError("axis ", axis, " has no elements to pad with");
    const auto margin = [&](int64_t first, int64_t count) {
      std::vector<int64_t> positions(std::max<int64_t>(count, 0));
      for (int64_t& position : positions) position = fold_position(first++, length, mode);
      return take(x, axis, positions);
    };
    const Tensor head = margin(-before, before), tail = margin(length, after);
    const Tensor* parts[] = {&head, &x, &tail};
    x = concatenate(parts, static_cast<int64_t>(axis));
  }
  return x;
}

Kernel pad(Setup& setup) {
  const auto mode = static_cast<PadMode>(setup.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  return [mode, listed = IntegerList(setup, "pads", 1, 11),
          fallback = Tensor::scalar(setup.real("value", 0))](Call& call) {
    const Tensor& x = call.input(0);
    const auto finish = [&](Tensor y) { call.outputs[0] = laid_out_as(call.inputs[0], std::move(y)); };
    const std::vector<int64_t> pads = listed(call);
    if (std::all_of(pads.begin(), pads.end(), [](int64_t size) { return size == 0; })) return finish(x);
    const std::vector<int64_t> axes =
        stored_axes(call.inputs[0], axes_or_all(call.optional(3) ? to_integers(call.input(3)) : Shape(), x.rank()));
    if (pads.size() != 2 * axes.size())
      throw InputError("pads ", pads, " must hold two numbers for each of ", axes.size(), " axes");
    Margins margins(x.rank());
    Shape shape = x.shape();
    for (size_t i = 0; i < axes.size(); ++i) {
      shape[axes[i]] += margins.before[axes[i]] = checked_extent(pads[i], "pad");
      shape[axes[i]] += margins.after[axes[i]] = checked_extent(pads[i + axes.size()], "pad");
    }
    if (element_count(shape) == 0) return finish(Tensor(x.dtype(), std::move(shape)));
    if (mode != PadMode::constant) return finish(pad_from_input(x, margins, mode));
    const Tensor* value = call.optional(2);
    finish(pad_with_value(x, margins, cast(value && value->size() ? *value : fallback, x.dtype())));
  };
}

Kernel center_crop_pad(Setup& setup) {
  return [listed = setup.integers("axes")](Call& call) {
    const Tensor& x = call.input(0);
    const std::vector<int64_t> axes = axes_or_all(listed, x.rank()), sizes = to_integers(call.input(1));
    require_shape(call.input(1), {std::ssize(axes)}, "shape");
    Margins margins(x.rank());
    for (size_t i = 0; i < axes.size(); ++i) {
      const int64_t growth = checked_extent(sizes[i], "size") - x.dim(axes[i]);
      margins.before[axes[i]] = growth / 2;
      margins.after[axes[i]] = growth - growth / 2;
    }
    call.set(0, pad_with_value(x, margins, Tensor::zeros(x.dtype(), {})));
  };
}

constexpr Operator kPadRows[] = {
    {"CenterCropPad", center_crop_pad, kAnyType},
    {"Pad", pad, kAnyType | kAnyLayout},
};

}  // namespace

OperatorRows pad_operators() { return kPadRows; }

}  // namespace mpconvert
