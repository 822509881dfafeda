// Operators that find elements by their value.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/gemm.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

// Integers that sort as the elements do, with NaN last, so that one comparison serves every type.
std::vector<int64_t> order_keys(const Tensor& tensor) {
  std::vector<int64_t> keys(tensor.size());
  visit_widened(tensor, [&]<class T>(const Tensor& wide, T) {
    std::transform(wide.data<T>(), wide.data<T>() + wide.size(), keys.begin(), [](T value) -> int64_t {
      if constexpr (std::is_floating_point_v<T>) {
        const auto bits = std::bit_cast<int64_t>(static_cast<double>(value));
        return std::isnan(value) ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
      } else {
        return static_cast<int64_t>(std::is_signed_v<T> ? value : value ^ INT64_MIN);
      }
    });
  });
  return keys;
}

// Where the extreme of each run along the axis lies. As in NumPy, NaN is both extremes.
Tensor find_extremes(const Tensor& x, size_t axis, bool largest, bool prefers_last) {
  const AxisView view(x.shape(), axis);
  Shape shape = x.shape();
  shape[axis] = 1;
  Tensor positions(DType::int64, std::move(shape));
  if (view.length == 0 && positions.size() > 0) throw InputError("axis ", axis, " of ", x, " is empty");
  int64_t* out = positions.mutable_data<int64_t>();
  visit_widened(x, [&]<class T>(const Tensor& wide, T) {
    const int64_t first = prefers_last ? view.length - 1 : 0, step = prefers_last ? -1 : 1;
    parallel_for(positions.size(), grain_for(view.length), [&](int64_t begin, int64_t end) {
      for (int64_t run = begin; run < end; ++run) {
        const T* values = wide.data<T>() + run / view.inner * view.length * view.inner + run % view.inner;
        T best = values[first * view.inner];
        out[run] = first;
        for (int64_t k = first + step; k >= 0 && k < view.length && !std::isnan(best); k += step) {
          const T value = values[k * view.inner];
          if (largest ? value <= best : value >= best) continue;
          best = value;
          out[run] = k;
        }
      }
    });
  });
  return positions;
}

template <bool kLargest>
Kernel arg_extreme(Setup& setup) {
  return [signed_axis = setup.integer("axis", 0), keeps_axis = setup.integer("keepdims", 1) != 0,
          prefers_last = setup.integer("select_last_index", 0) != 0](Call& call) {
    const size_t axis = normalize_axis(signed_axis, call.input(0).rank());
    const Tensor positions = find_extremes(call.input(0), axis, kLargest, prefers_last);
    Shape shape = positions.shape();
    if (!keeps_axis) shape.erase(shape.begin() + axis);
    call.set(0, positions.reshaped(std::move(shape)));
  };
}

Kernel hardmax(Setup& setup) {
  const bool flattens = setup.opset() < 13;
  return [flattens, signed_axis = setup.integer("axis", flattens ? 1 : -1)](Call& call) {
    const Tensor& x = call.input(0);
    const AxisView view(x.shape(), normalize_axis(signed_axis, x.rank()));
    if (x.size() == 0) return call.set(0, x);
    const int64_t inner = flattens ? 1 : view.inner, length = view.length * view.inner / inner;
    const std::vector<int64_t> best =
        to_integers(find_extremes(x.reshaped({view.outer, length, inner}), 1, true, false));
    Tensor y = Tensor::zeros(DType::uint8, x.shape());
    for (int64_t run = 0; run < std::ssize(best); ++run) {
      y.mutable_data<uint8_t>()[(run / inner * length + best[run]) * inner + run % inner] = 1;
    }
    call.set(0, cast(y, x.dtype()));
  };
}

Kernel top_k(Setup& setup) {
  setup.ignore("sorted");
  return [signed_axis = setup.integer("axis", -1), largest = setup.integer("largest", 1) != 0,
          fixed_count = setup.opset() < 10 ? setup.integer("k") : -1](Call& call) {
    const Tensor& x = call.input(0);
    const size_t axis = normalize_axis(signed_axis, x.rank());
    const AxisView view(x.shape(), axis);
    const int64_t count = integer_input(call, 1, fixed_count), bytes = element_bytes(x);
    if (count < 0 || count > view.length)
      throw InputError("k is ", count, ", but the axis has ", view.length, " elements");
    Shape shape = x.shape();
    shape[axis] = count;
    Tensor values(x.dtype(), shape), positions(DType::int64, shape);
    const std::vector<int64_t> keys = order_keys(x);
    parallel_for(count ? view.outer * view.inner : 0, grain_for(8 * view.length), [&](int64_t begin, int64_t end) {
      // Pairs of key and position: the lower position wins a tie.
      std::vector<std::pair<int64_t, int64_t>> ranked(view.length);
      for (int64_t run = begin; run < end; ++run) {
        const int64_t row = run / view.inner, column = run % view.inner;
        const auto source = [&](int64_t k) { return (row * view.length + k) * view.inner + column; };
        for (int64_t k = 0; k < view.length; ++k) ranked[k] = {largest ? ~keys[source(k)] : keys[source(k)], k};
        std::partial_sort(ranked.begin(), ranked.begin() + count, ranked.end());
        for (int64_t k = 0; k < count; ++k) {
          const int64_t target = (row * count + k) * view.inner + column;
          positions.mutable_data<int64_t>()[target] = ranked[k].second;
          std::memcpy(values.mutable_bytes() + target * bytes, x.bytes() + source(ranked[k].second) * bytes, bytes);
        }
      }
    });
    call.set(0, std::move(values));
    call.set(1, std::move(positions));
  };
}

Kernel non_zero(Setup&) {
  return [](Call& call) {
    const Tensor flags = cast(call.input(0), DType::boolean);
    const std::span<const bool> values = flags.values<bool>();
    const int64_t count = std::count(values.begin(), values.end(), true);
    int64_t* out = call.allocate(0, DType::int64, {flags.rank(), count}).mutable_data<int64_t>();
    Shape position(flags.rank());
    for (const bool flag : values) {
      for (size_t axis = 0; flag && axis < position.size(); ++axis) out[axis * count] = position[axis];
      out += flag;
      next_position(position, flags.shape());
    }
  };
}

Kernel unique(Setup& setup) {
  return [flat = !setup.has("axis"), signed_axis = setup.integer("axis", 0),
          sorted = setup.integer("sorted", 1) != 0](Call& call) {
    const Tensor x = flat ? call.input(0).reshaped({call.input(0).size()}) : call.input(0);
    const size_t axis = normalize_axis(signed_axis, x.rank());
    const AxisView view(x.shape(), axis);
    const std::vector<int64_t> keys =
        order_keys(transpose(x.reshaped({view.outer, view.length, view.inner}), {1, 0, 2}));
    const int64_t width = view.outer * view.inner;
    const auto less = [&](int64_t a, int64_t b) {
      const int64_t *left = keys.data() + a * width, *right = keys.data() + b * width;
      return std::lexicographical_compare(left, left + width, right, right + width);
    };
    // Each slice's first equal, and for each such first, its place in the result.
    std::map<int64_t, int64_t, decltype(less)> places(less);
    std::vector<int64_t> firsts, inverse(view.length);
    for (int64_t i = 0; i < view.length; ++i) {
      if (places.emplace(i, std::ssize(firsts)).second) firsts.push_back(i);
    }
    if (sorted) {
      int64_t next = 0;
      for (auto& [first, place] : places) firsts[place = next++] = first;
    }
    std::vector<int64_t> counts(firsts.size());
    for (int64_t i = 0; i < view.length; ++i) ++counts[inverse[i] = places.at(i)];
    call.set(0, take(x, axis, firsts));
    call.set(1, Tensor::vector(firsts));
    call.set(2, Tensor::vector(inverse));
    call.set(3, Tensor::vector(counts));
  };
}

constexpr Operator kRankingRows[] = {
    {"ArgMax", arg_extreme<true>}, {"ArgMin", arg_extreme<false>}, {"Hardmax", hardmax},
    {"NonZero", non_zero},         {"TopK", top_k, kAnyType},      {"Unique", unique, kAnyType},
};

}  // namespace

OperatorRows ranking_operators() { return kRankingRows; }

}  // namespace mpconvert
