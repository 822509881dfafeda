#include "kernels/arguments.h"

#include <algorithm>
#include <numeric>

namespace mpconvert {

IntegerList::IntegerList(Setup& setup, std::string_view attribute, size_t input, int64_t input_since_opset) {
  if (setup.opset() >= input_since_opset) {
    input_ = input;
  } else {
    attribute_ = setup.integers(attribute);
  }
}

std::vector<int64_t> IntegerList::operator()(const Call& call) const {
  const Tensor* tensor = input_ ? call.optional(*input_) : nullptr;
  return tensor ? to_integers(*tensor) : attribute_;
}

std::vector<int64_t> axes_or_all(std::vector<int64_t> axes, int64_t rank) {
  if (axes.empty()) {
    axes.resize(rank);
    std::iota(axes.begin(), axes.end(), 0);
  }
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = static_cast<int64_t>(normalize_axis(*axis, rank));
    if (std::find(axes.begin(), axis, *axis) != axis) throw InputError("axis ", *axis, " is given twice");
  }
  return axes;
}

void throw_bad_index(int64_t index, int64_t length) {
  throw InputError("index ", index, " is out of range for length ", length);
}

int64_t checked_extent(int64_t value, std::string_view what) {
  if (value < -kMaxElements || value > kMaxElements) throw InputError(what, ' ', value, " is out of range");
  return value;
}

int64_t checked_product(int64_t left, int64_t right) {
  const int64_t factors[] = {left, right};
  return element_count(factors);
}

int64_t positive_attribute(Setup& setup, std::string_view name, std::optional<int64_t> fallback) {
  const int64_t value = fallback ? setup.integer(name, *fallback) : setup.integer(name);
  if (value < 1) throw InputError("attribute ", name, " must be positive, but is ", value);
  return checked_extent(value, name);
}

DType dtype_attribute(Setup& setup, std::string_view name, DType fallback) {
  const int64_t code = setup.integer(name, 0);
  if (code == 0) return fallback;
  if (code < 0 || code >= kDTypeCount) throw UnsupportedError(name, '=', code);
  const auto dtype = static_cast<DType>(code);
  if (info(dtype).kind == NumberKind::other && dtype != DType::boolean) throw UnsupportedError(name, '=', dtype);
  return dtype;
}

void require_compute_float(const Setup& setup) {
  const DType dtype = setup.input_dtype(0);
  if (dtype != DType::undefined && !is_compute_float(dtype)) throw UnsupportedError("type ", dtype);
}

void require_rank(const Tensor& tensor, int64_t rank, std::string_view what) {
  if (tensor.rank() != rank) throw InputError(what, " must have rank ", rank, ", but is ", tensor);
}

void require_shape(const Tensor& tensor, const Shape& shape, std::string_view what) {
  if (tensor.shape() != shape) throw InputError(what, " must have shape ", shape, ", but is ", tensor);
}

void require_same_dtype(const Tensor& left, const Tensor& right) {
  if (left.dtype() != right.dtype()) throw InputError(left, " and ", right, " must have the same type");
}

int64_t integer_input(const Call& call, size_t index, int64_t fallback) {
  const Tensor* tensor = call.optional(index);
  return tensor ? to_integer(*tensor) : fallback;
}

double number_input(const Call& call, size_t index, double fallback) {
  const Tensor* tensor = call.optional(index);
  return tensor ? to_number(*tensor) : fallback;
}

}  // namespace mpconvert
