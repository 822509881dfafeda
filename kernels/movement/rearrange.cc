// Operators that cut, join, repeat or reorder blocks of elements.
#include <algorithm>

#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/gemm.h"
#include "kernels/movement/copy.h"
#include "kernels/operand.h"

namespace mpconvert {
namespace {

Kernel concat(Setup& setup) {
  return [axis = setup.integer("axis")](Call& call) {
    std::vector<const Tensor*> parts(call.inputs.size());
    const int64_t rank = call.input(0).rank();
    bool any_image = false, same_rank = true;
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i] = &call.input(i);
      any_image |= call.inputs[i].channels_last;
      same_rank &= parts[i]->rank() == rank;
    }
    if (!any_image) return call.set(0, concatenate(parts, axis));
    for (Datum& part : call.inputs) {
      if (part.channels_last != same_rank)
        part.tensor = same_rank ? channels_last(part.tensor) : channels_first(part.tensor);
      part.channels_last = same_rank;
    }
    const Datum& first = call.inputs[0];
    call.outputs[0] =
        laid_out_as(first, concatenate(parts, same_rank ? stored_axis(first, normalize_axis(axis, rank)) : axis));
  };
}

Kernel split(Setup& setup) {
  const auto count = static_cast<int64_t>(setup.output_count());
  if (count == 0 || setup.integer("num_outputs", count) != count) throw InputError("num_outputs must be ", count);
  return [count, listed = IntegerList(setup, "split", 1, 13), signed_axis = setup.integer("axis", 0),
          may_be_uneven = setup.opset() >= 18](Call& call) {
    const Tensor& x = call.input(0);
    const size_t axis = stored_axis(call.inputs[0], normalize_axis(signed_axis, x.rank()));
    const int64_t length = x.shape()[axis];
    std::vector<int64_t> sizes = listed(call);
    if (sizes.empty()) {
      const int64_t size = (length + count - 1) / count;
      for (int64_t i = 0; i < count; ++i)
        sizes.push_back(may_be_uneven ? std::clamp<int64_t>(length - i * size, 0, size) : size);
    }
    int64_t total = 0;
    for (const int64_t size : sizes) total += checked_extent(size, "size");
    if (total != length || std::ssize(sizes) != count) {
      throw InputError("can't split axis ", signed_axis, " into ", count, " parts of sizes ", sizes);
    }
    for (int64_t i = 0, start = 0; i < count; start += sizes[i++]) {
      call.outputs[i] = laid_out_as(call.inputs[0], narrow(x, axis, start, sizes[i]));
    }
  };
}

struct Span {
  int64_t start, length, step;
};

Span clamp_slice(int64_t start, int64_t end, int64_t step, int64_t size) {
  if (step == 0) throw InputError("a step is 0");
  if (size == 0) return {0, 0, 1};
  step = std::clamp(step, -size, size);
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, step > 0 ? size : size - 1);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
  const int64_t distance = step > 0 ? end - start : start - end, stride = std::abs(step);
  return {start, distance > 0 ? (distance + stride - 1) / stride : 0, step};
}

Kernel slice(Setup& setup) {
  return [listed_starts = IntegerList(setup, "starts", 1, 10), listed_ends = IntegerList(setup, "ends", 2, 10),
          listed_axes = IntegerList(setup, "axes", 3, 10),
          listed_steps = IntegerList(setup, "steps", 4, 10)](Call& call) {
    const Tensor& x = call.input(0);
    const std::vector<int64_t> starts = listed_starts(call), ends = listed_ends(call), steps = listed_steps(call);
    std::vector<int64_t> axes = listed_axes(call);
    const bool leading = axes.empty();
    axes = axes_or_all(std::move(axes), x.rank());
    if (ends.size() != starts.size() || (leading ? axes.size() < starts.size() : axes.size() != starts.size()) ||
        (!steps.empty() && steps.size() != starts.size())) {
      throw InputError("starts ", starts, ", ends ", ends, ", axes ", axes, " and steps ", steps, " differ in length");
    }
    axes = stored_axes(call.inputs[0], std::move(axes));
    Shape shape = x.shape(), strides = strides_of(shape);
    int64_t offset = 0;
    for (size_t i = 0; i < starts.size(); ++i) {
      const Span span = clamp_slice(starts[i], ends[i], steps.empty() ? 1 : steps[i], shape[axes[i]]);
      offset += span.start * strides[axes[i]];
      shape[axes[i]] = span.length;
      strides[axes[i]] *= span.step;
    }
    call.outputs[0] = laid_out_as(call.inputs[0], read_block(x, std::move(shape), {offset, strides}));
  };
}

Kernel expand(Setup&) {
  return [](Call& call) {
    const Tensor& x = call.input(0);
    Shape shape = to_integers(call.input(1));
    if (std::ssize(shape) < x.rank()) shape.insert(shape.begin(), x.rank() - shape.size(), 1);
    for (int64_t back = 1; back <= x.rank(); ++back) {
      int64_t& size = shape[shape.size() - back];
      if (size == 1) size = x.dim(-back);
    }
    call.set(0, broadcast_to(x, shape));
  };
}

Kernel tile(Setup&) {
  return [](Call& call) {
    const Tensor& x = call.input(0);
    require_shape(call.input(1), {x.rank()}, "repeats");
    const std::vector<int64_t> repeats = to_integers(call.input(1));
    Shape single, repeated, shape;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      single.insert(single.end(), {1, x.dim(axis)});
      repeated.insert(repeated.end(), {repeats[axis], x.dim(axis)});
      shape.push_back(checked_product(repeats[axis], x.dim(axis)));
    }
    call.set(0, broadcast_to(x.reshaped(std::move(single)), repeated).reshaped(std::move(shape)));
  };
}

Kernel depth_to_space(Setup& setup) {
  return [block = positive_attribute(setup, "blocksize"), crd = setup.choice("mode", {"DCR", "CRD"}) == 1](Call& call) {
    const Tensor& x = call.input(0);
    require_rank(x, 4, "the input");
    const int64_t n = x.dim(0), c = x.dim(1) / block / block, h = x.dim(2), w = x.dim(3);
    const Tensor y = crd ? transpose(x.reshaped({n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3})
                         : transpose(x.reshaped({n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2});
    call.set(0, y.reshaped({n, c, h * block, w * block}));
  };
}

Kernel space_to_depth(Setup& setup) {
  return [block = positive_attribute(setup, "blocksize")](Call& call) {
    const Tensor& x = call.input(0);
    require_rank(x, 4, "the input");
    const int64_t n = x.dim(0), c = x.dim(1), h = x.dim(2) / block, w = x.dim(3) / block;
    const Tensor y = transpose(x.reshaped({n, c, h, block, w, block}), {0, 3, 5, 1, 2, 4});
    call.set(0, y.reshaped({n, c * block * block, h, w}));
  };
}

Kernel reverse_sequence(Setup& setup) {
  const int64_t time_axis = setup.integer("time_axis", 0), batch_axis = setup.integer("batch_axis", 1);
  if ((time_axis != 0 && time_axis != 1) || batch_axis != 1 - time_axis) {
    throw InputError("time_axis and batch_axis must be 0 and 1, in either order");
  }
  return [=](Call& call) {
    const Tensor& x = call.input(0);
    const int64_t steps = x.dim(time_axis), batch = x.dim(batch_axis);
    require_shape(call.input(1), {batch}, "sequence_lens");
    if (x.size() == 0) return call.set(0, x);
    const std::vector<int64_t> lengths = to_integers(call.input(1));
    std::vector<int64_t> rows(steps * batch);
    const auto row = [&](int64_t step, int64_t item) {
      return time_axis == 0 ? step * batch + item : item * steps + step;
    };
    for (int64_t item = 0; item < batch; ++item) {
      const int64_t length = lengths[item];
      if (length < 0 || length > steps) throw InputError("sequence length ", length, " is not within 0 to ", steps);
      for (int64_t step = 0; step < steps; ++step)
        rows[row(step, item)] = row(step < length ? length - 1 - step : step, item);
    }
    call.set(0, take(x.reshaped({steps * batch, x.size() / (steps * batch)}), 0, rows).reshaped(x.shape()));
  };
}

Kernel trilu(Setup& setup) {
  return [upper = setup.integer("upper", 1) != 0](Call& call) {
    const Tensor& x = call.input(0);
    const int64_t rows = x.dim(-2), columns = x.dim(-1), bytes = element_bytes(x);
    const int64_t diagonal = std::clamp(integer_input(call, 1, 0), -rows - 1, columns + 1);
    Tensor y = x.clone();
    for (int64_t row = 0; row * columns < x.size(); ++row) {
      const int64_t edge = std::clamp<int64_t>(row % rows + diagonal + (upper ? 0 : 1), 0, columns);
      std::memset(y.mutable_bytes() + (row * columns + (upper ? 0 : edge)) * bytes, 0,
                  (upper ? edge : columns - edge) * bytes);
    }
    call.set(0, std::move(y));
  };
}

constexpr Operator kRearrangeRows[] = {
    {"Concat", concat, kAnyType | kAnyLayout},
    {"DepthToSpace", depth_to_space, kAnyType},
    {"Expand", expand, kAnyType},
    {"ReverseSequence", reverse_sequence, kAnyType},
    {"Slice", slice, kAnyType | kAnyLayout},
    {"SpaceToDepth", space_to_depth, kAnyType},
    {"Split", split, kAnyType | kAnyLayout},
    {"Tile", tile, kAnyType},
    {"Trilu", trilu, kAnyType},
};

}  // namespace

OperatorRows rearrange_operators() { return kRearrangeRows; }

}  // namespace mpconvert
