// Operators that read or write the elements that a tensor of indices names.
#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/weight.h"
#include "kernels/arguments.h"
#include "kernels/movement/copy.h"
#include "kernels/operand.h"

namespace mpconvert {
namespace {

// Runs of elements, each `length` long, that start at multiples of that length.
struct Runs {
  std::vector<int64_t> positions;
  int64_t length;
  Shape shape;  // of all of them together
};

Tensor read_runs(const Tensor& data, Runs runs) {
  if (element_count(runs.shape) == 0) return {data.dtype(), std::move(runs.shape)};
  const Tensor rows = data.reshaped({data.size() / runs.length, runs.length});
  return take(rows, 0, runs.positions).reshaped(std::move(runs.shape));
}

// Each index replaces its own position on one axis.
Runs element_runs(const Tensor& data, const Tensor& indices, int64_t signed_axis) {
  const size_t axis = normalize_axis(signed_axis, data.rank());
  require_rank(indices, data.rank(), "indices");
  for (size_t i = 0; i < data.shape().size(); ++i) {
    if (i != axis && indices.shape()[i] > data.shape()[i]) throw InputError("indices ", indices, " exceed ", data);
  }
  Runs runs{to_integers(indices), 1, indices.shape()};
  Shape strides = strides_of(data.shape());
  const int64_t length = data.shape()[axis], stride = std::exchange(strides[axis], 0), columns = indices.dim(-1);
  const Shape rows(runs.shape.begin(), runs.shape.end() - 1);
  Shape row(rows.size());
  for (auto index = runs.positions.begin(); index != runs.positions.end(); next_position(row, rows)) {
    int64_t base = 0;
    for (size_t i = 0; i < row.size(); ++i) base += row[i] * strides[i];
    for (int64_t column = 0; column < columns; ++column, ++index) {
      *index = base + column * strides.back() + checked_index(*index, length) * stride;
    }
  }
  return runs;
}

// The last axis of `indices` holds positions on the axes that follow the batch's.
Runs tuple_runs(const Tensor& data, const Tensor& indices, int64_t batch_rank) {
  const int64_t depth = indices.dim(-1);
  const std::span<const int64_t> shape = data.shape();
  if (batch_rank < 0 || batch_rank >= indices.rank() || batch_rank + depth > data.rank() ||
      !std::equal(shape.begin(), shape.begin() + batch_rank, indices.shape().begin())) {
    throw InputError("indices ", indices, " don't fit ", data, " with ", batch_rank, " batch axes");
  }
  Runs runs{{}, element_count(shape.subspan(batch_rank + depth)), indices.shape()};
  runs.shape.pop_back();
  const int64_t count = element_count(runs.shape);
  const int64_t per_batch = element_count(std::span(runs.shape).subspan(batch_rank));
  runs.shape.insert(runs.shape.end(), shape.begin() + batch_rank + depth, shape.end());
  runs.positions.resize(count);
  const Tensor wide = cast(indices, DType::int64);
  const int64_t *index = wide.data<int64_t>(), *lengths = shape.data() + batch_rank;
  for (int64_t batch = 0, i = 0; i < count; ++batch) {
    for (const int64_t end = i + per_batch; i < end; ++i) {
      int64_t position = batch;
      for (int64_t k = 0; k < depth; ++k) position = position * lengths[k] + checked_index(*index++, lengths[k]);
      runs.positions[i] = position;
    }
  }
  return runs;
}

// Whether a few rows of an embedding table are better read from its file than the whole table kept in memory.
bool reads_rows(const Datum& table, int64_t count) {
  constexpr size_t kLargeTable = 4 << 20;
  const Weight* weight = table.tensor.defined() ? nullptr : table.weight;
  return weight && weight->loads_in_parts() && weight->byte_size() >= kLargeTable && info(weight->dtype()).bits >= 8 &&
         count < weight->shape()[0];
}

Tensor read_rows(const Weight& table, const std::vector<int64_t>& rows) {
  const int64_t length = table.size() / table.shape()[0];
  Tensor result(table.dtype(), {std::ssize(rows), length});
  for (size_t i = 0; i < rows.size(); ++i) {
    const Tensor row = table.load_part(rows[i] * length, length);
    std::memcpy(result.mutable_bytes() + i * row.byte_size(), row.bytes(), row.byte_size());
  }
  return result;
}

Kernel gather(Setup& setup) {
  return [signed_axis = setup.integer("axis", 0)](Call& call) {
    const Datum& data = operand(call, 0);
    const Tensor indices = dense(operand(call, 1));
    Shape shape = shape_of(data);
    const size_t axis = normalize_axis(signed_axis, std::ssize(shape));
    std::vector<int64_t> positions = to_integers(indices);
    for (int64_t& position : positions) position = checked_index(position, shape[axis]);
    shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
    if (axis == 0 && reads_rows(data, indices.size()))
      return call.set(0, read_rows(*data.weight, positions).reshaped(std::move(shape)));
    const Tensor whole = data.tensor.defined() ? data.tensor : load_cached(*data.weight, false);
    call.set(0, take(whole, axis, positions).reshaped(std::move(shape)));
  };
}

Kernel gather_elements(Setup& setup) {
  return [axis = setup.integer("axis", 0)](Call& call) {
    call.set(0, read_runs(call.input(0), element_runs(call.input(0), call.input(1), axis)));
  };
}

Kernel gather_nd(Setup& setup) {
  return [batch_rank = setup.integer("batch_dims", 0)](Call& call) {
    call.set(0, read_runs(call.input(0), tuple_runs(call.input(0), call.input(1), batch_rank)));
  };
}

Kernel compress(Setup& setup) {
  return [flat = !setup.has("axis"), signed_axis = setup.integer("axis", 0)](Call& call) {
    const Tensor x = flat ? call.input(0).reshaped({call.input(0).size()}) : call.input(0);
    const size_t axis = normalize_axis(signed_axis, x.rank());
    const std::span<const bool> condition = call.input(1).values<bool>();
    std::vector<int64_t> positions;
    for (int64_t i = 0; i < std::min(std::ssize(condition), x.shape()[axis]); ++i) {
      if (condition[i]) positions.push_back(i);
    }
    call.set(0, take(x, axis, positions));
  };
}

enum class Merge : uint8_t { replace, add, multiply, maximum, minimum };

template <class T>
T merged(T old, T update, Merge merge) {
  if (merge == Merge::add) return old + update;
  if (merge == Merge::multiply) return old * update;
  if (std::isnan(update)) return update;
  return merge == Merge::maximum ? std::max(old, update) : std::min(old, update);
}

// In order, on one thread: where indices repeat, the result is still repeatable.
Tensor write_runs(const Tensor& data, const Runs& runs, const Tensor& updates, Merge merge) {
  require_same_dtype(data, updates);
  require_shape(updates, runs.shape, "updates");
  if (merge == Merge::replace) {
    Tensor result = data.clone();
    const int64_t bytes = runs.length * element_bytes(data);
    std::byte* out = result.mutable_bytes();
    const std::byte* update = updates.bytes();
    for (const int64_t position : runs.positions) {
      // A constant size lets the compiler inline the commonest copy.
      bytes == 4 ? std::memcpy(out + position * 4, update, 4) : std::memcpy(out + position * bytes, update, bytes);
      update += bytes;
    }
    return result;
  }
  return visit_widened(data, [&]<class T>(const Tensor& wide, T) {
    Tensor result = wide.clone();
    const Tensor wide_updates = cast(updates, wide.dtype());
    const T* update = wide_updates.data<T>();
    for (const int64_t position : runs.positions) {
      T* out = result.mutable_data<T>() + position * runs.length;
      for (int64_t i = 0; i < runs.length; ++i) out[i] = merged(out[i], *update++, merge);
    }
    return cast(result, data.dtype());
  });
}

Merge merge_attribute(Setup& setup) {
  return static_cast<Merge>(setup.choice("reduction", {"none", "add", "mul", "max", "min"}));
}

Kernel scatter_elements(Setup& setup) {
  return [axis = setup.integer("axis", 0), merge = merge_attribute(setup)](Call& call) {
    call.set(0, write_runs(call.input(0), element_runs(call.input(0), call.input(1), axis), call.input(2), merge));
  };
}

Kernel scatter_nd(Setup& setup) {
  return [merge = merge_attribute(setup)](Call& call) {
    call.set(0, write_runs(call.input(0), tuple_runs(call.input(0), call.input(1), 0), call.input(2), merge));
  };
}

Kernel tensor_scatter(Setup& setup) {
  return [signed_axis = setup.integer("axis", -2),
          circular = setup.choice("mode", {"linear", "circular"}) == 1](Call& call) {
    const Tensor &cache = call.input(0), &update = call.input(1);
    const size_t axis = normalize_axis(signed_axis, cache.rank());
    if (axis == 0) throw InputError("axis 0 is the batch's");
    const AxisView view(cache.shape(), axis);
    const int64_t batch = cache.dim(0), steps = update.dim(static_cast<int64_t>(axis));
    if (call.optional(2)) require_shape(call.input(2), {batch}, "write_indices");
    const std::vector<int64_t> starts = call.optional(2) ? to_integers(call.input(2)) : Shape(batch);
    Runs runs{{}, view.inner, cache.shape()};
    runs.shape[axis] = steps;
    require_shape(update, runs.shape, "update");
    for (int64_t row = 0; update.size() > 0 && row < view.outer; ++row) {
      const int64_t start = checked_extent(starts[row / (view.outer / batch)], "write index");
      if (start < 0 || (circular ? 0 : start) + steps > view.length) {
        throw InputError(steps, " steps from ", start, " don't fit ", cache);
      }
      for (int64_t step = 0; step < steps; ++step)
        runs.positions.push_back(row * view.length + (start + step) % view.length);
    }
    call.set(0, write_runs(cache, runs, update, Merge::replace));
  };
}

constexpr Operator kIndexingRows[] = {
    {"Compress", compress, kAnyType},
    {"Gather", gather, kAnyType | kLoadsWeights},
    {"GatherElements", gather_elements, kAnyType},
    {"GatherND", gather_nd, kAnyType},
    {"Scatter", scatter_elements, kAnyType},
    {"ScatterElements", scatter_elements, kAnyType},
    {"ScatterND", scatter_nd, kAnyType},
    {"TensorScatter", tensor_scatter, kAnyType},
};

}  // namespace

OperatorRows indexing_operators() { return kIndexingRows; }

}  // namespace mpconvert
